from dagwire import Bundle, TaskHandler


def serve_handler(dag_id, build_name):
    bundle = Bundle()
    bundle.register(TaskHandler(dag_id, "t", lambda: build_name))
    bundle.serve()
