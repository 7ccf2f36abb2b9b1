from dagwire import Bundle, TaskHandler


def define_handler():
    def multiply(number: int) -> int:
        return number * 2


def serve_bundle():
    from arithmetic import multiply

    def triple(number):
        return number * 3

    bundle = Bundle()
    bundle.register(TaskHandler("*", "double", multiply), TaskHandler("*", "triple", triple))
    bundle.serve()
