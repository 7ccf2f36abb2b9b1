def serve_exec_bundle():
    from dagwire import Bundle, TaskHandler

    def run_task(code: str):
        scope = {}
        exec(code, scope)
        return scope.get("result")

    bundle = Bundle()
    bundle.register(TaskHandler("d", "t", run_task, multiple_outputs=False))
    if __name__ == "__main__":
        bundle.serve()
