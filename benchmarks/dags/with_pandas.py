# /// script
# dependencies = ["pandas==3.1.2"]
# ///
from dagwire import Bundle, Dag, TaskHandler


def sum_column() -> int:
    import pandas

    return int(pandas.DataFrame({"n": range(1000)})["n"].sum())


dag = Dag("pandas_native")
dag.task(sum_column)()
bundle = Bundle()
bundle.register(dag, TaskHandler("*", "sum_column", sum_column))
if __name__ == "__main__":
    bundle.serve()
