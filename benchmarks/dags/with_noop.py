# /// script
# ///
from dagwire import Bundle, Dag, TaskHandler


def return_none() -> None:
    pass


dag = Dag("noop_native")
dag.task(return_none)()
bundle = Bundle()
bundle.register(dag, TaskHandler("*", "return_none", return_none))
if __name__ == "__main__":
    bundle.serve()
