def serve_six_dag(version):
    import time

    import six

    from dagwire import Bundle, Context, Dag

    dag = Dag(f"six_{version}")

    @dag.task(execution_timeout=120)
    def wait_for_other_version(ctx: Context):
        ctx.client.set_variable(f"running_{version}", "yes")
        while len(ctx.client.variable_keys("running_")) < 2:
            time.sleep(0.2)
        return six.__version__

    wait_for_other_version()
    bundle = Bundle()
    bundle.register(dag)
    bundle.serve()
