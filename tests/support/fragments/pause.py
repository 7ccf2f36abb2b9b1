from dagwire import get_client

print("paused")
get_client().get_variable("go", None)
