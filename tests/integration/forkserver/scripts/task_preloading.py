import sys


def serve_bundle():
    from dagwire import Bundle, Dag, TaskHandler

    WAS_PRELOADED = "numpy" in sys.modules

    def use_numpy(duration=None):
        import numpy

        return [WAS_PRELOADED, isinstance(duration, numpy.timedelta64)]

    def run_code(code: str):
        scope = {"WAS_PRELOADED": WAS_PRELOADED}
        exec(code, scope)
        return scope["result"]

    dag = Dag("native")
    dag.task(use_numpy)()

    bundle = Bundle()
    bundle.register(dag, TaskHandler("d", "arrays", use_numpy), TaskHandler("d", "t", run_code))
    if __name__ == "__main__":
        bundle.serve()


def describe_preloading(WAS_PRELOADED):
    import os

    from dagwire.values.loaded_libraries import resolve_loaded_library

    result = [WAS_PRELOADED, bool(resolve_loaded_library("numpy")), "_DAGWIRE_PRELOAD" in os.environ]
