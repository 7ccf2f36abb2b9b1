def define_process_state_module():
    import builtins
    import os
    import site
    import sys

    def get_process_state():
        import hooked  # noqa: F401

        return dict(  # noqa: C408
            flags=repr(sys.flags),
            options=[sys.warnoptions, sys._xoptions],
            debug=__debug__,
            hash=hash("a") if "PYTHONHASHSEED" in os.environ and not sys.flags.isolated else None,
            prefixes=[
                sys.prefix,
                sys.exec_prefix,
                sys.base_prefix,
                sys.executable,
                os.path.realpath(sys._base_executable),
            ],
            site=[site.ENABLE_USER_SITE, site.getsitepackages(), sys.pth_runs, "sitecustomize" in sys.modules],
            builtins=[name for name in ("help", "exit", "quit", "copyright", "license") if hasattr(builtins, name)],
            encoding=[sys.getfilesystemencoding(), os.environ.get("LC_CTYPE")],
            path=[entry for entry in sys.path if entry and not os.path.exists(entry + "/app.py")],
        )


def collect_process_states():
    import json
    import multiprocessing
    import os
    import pathlib
    import subprocess
    import sys

    import process_state

    import __main__

    def get_child_process_state(*flags, **options):
        code = pathlib.Path(process_state.__file__).read_text() + "import json; print(json.dumps(get_process_state()))"
        return json.loads(subprocess.check_output([sys.executable, *flags, "-c", code], cwd="/", **options))

    states = dict(  # noqa: C408
        task=process_state.get_process_state(),
        argv=sys.argv,
        first=sys.path[0],
        child=get_child_process_state(),
        isolated=get_child_process_state("-I"),
        bare=get_child_process_state(env={}),
    )
    for method in ("spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            states[method] = pool.apply(process_state.get_process_state)
    result = json.dumps(states).replace(sys.prefix, "VENV").replace(os.path.dirname(__main__.__file__), "PROJECT")


def print_result(code):
    if __name__ == "__main__":
        exec(code)
        print(globals()["result"])


def parse_arguments():
    import argparse

    argparse.ArgumentParser().parse_args()


def get_argv():
    import sys

    result = sys.argv


def define_argparse_dag():
    from dagwire import Bundle, Dag

    dag = Dag("d")

    @dag.task
    def parse_arguments():
        import argparse

        argparse.ArgumentParser().parse_args()
        print("parsed")

    parse_arguments()
    bundle = Bundle()
    bundle.register(dag)
    bundle.serve()
