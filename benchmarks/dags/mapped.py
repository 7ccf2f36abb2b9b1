# /// script
# dependencies = ["pandas==3.1.2"]
# ///
from dagwire import Bundle, Dag


def read_parent_name(index: int) -> str:
    import os

    import pandas

    assert pandas.Series([index]).sum() == index
    with open(f"/proc/{os.getppid()}/comm") as file:
        return file.read().strip()


dag = Dag("mapped_native")
dag.task(read_parent_name).expand(index=range(96))
bundle = Bundle()
bundle.register(dag)
if __name__ == "__main__":
    bundle.serve()
