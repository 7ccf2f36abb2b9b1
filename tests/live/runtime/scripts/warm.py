def serve_bundle(is_warm_expression):
    import os
    import random
    import sys

    from dagwire import Bundle, Dag

    dag = Dag("warm")

    @dag.task
    def inspect_and_modify_process(n: int):
        leaks = ["LEAKED" in os.environ, hasattr(sys, "leaked"), os.getcwd() == "/"]
        os.environ["LEAKED"] = sys.leaked = "by a task"
        os.chdir("/")
        return {"warm": eval(is_warm_expression), "leaks": leaks, "random": random.random()}

    dag.task(lambda results: results, task_id="collect")(inspect_and_modify_process.expand(n=range(24)))
    bundle = Bundle()
    bundle.register(dag)
    bundle.serve()
