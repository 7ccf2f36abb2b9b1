import os

from dagwire import Context


def fork_and_pickle_connection():
    def run_task(ctx: Context):
        import pickle

        connection = ctx.client.get_connection("db")
        if not (child_pid := os.fork()):
            os._exit(len(connection.dsn()))
        assert os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]) == len("postgresql://me:made-up@127.0.0.1")
        assert pickle.loads(pickle.dumps(connection)).dsn() == connection.dsn()


def serve_bundle_without_optional_libraries():
    import sys

    from dagwire import Bundle, Context, Dag, UsageError

    dag = Dag("d")

    @dag.task
    def call_optional_libraries(ctx: Context):
        connection = ctx.client.get_connection("db")
        results = [[name for name in sys.modules if name.startswith("dagwire.connect")], connection.dsn()]
        from dagwire import storage_path

        for call in (lambda: connection.aws_client("s3"), lambda: storage_path("data")):
            try:
                call()
            except UsageError as error:
                results.append(str(error))
        return results

    call_optional_libraries()
    bundle = Bundle()
    bundle.register(dag)
    bundle.serve()


def read_gcs_object(connections):
    from dagwire import storage_path
    from dagwire.testing import Kit

    def run_task(name):
        path = storage_path("gs://lake/a", name)
        return [path.read_text(), path.fs.credentials.access, path.fs.project]

    print([Kit(connections=connections).call(run_task, name).value for name in connections])
