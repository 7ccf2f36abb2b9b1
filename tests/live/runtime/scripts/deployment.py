def serve_old_build():
    from dagwire import Bundle, TaskHandler

    bundle = Bundle()
    bundle.register(TaskHandler("user", "ours", lambda: "old"))
    bundle.serve()
