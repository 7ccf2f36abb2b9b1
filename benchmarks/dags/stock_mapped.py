"""The inline equivalent of mapped.py."""

import sys

from airflow.sdk import DAG, task


@task.dagwire(requirements=["pandas==3.1.2"], python_version="{}.{}".format(*sys.version_info))
def read_parent_name(index):
    import os

    import pandas

    assert pandas.Series([index]).sum() == index
    with open(f"/proc/{os.getppid()}/comm") as file:
        return file.read().strip()


with DAG("mapped_inline"):
    read_parent_name.expand(index=list(range(96)))
