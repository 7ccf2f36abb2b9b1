from dagwire import get_client


def wait_for_reply():
    get_client().get_variable("go", None)
