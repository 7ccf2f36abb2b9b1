# /// script
# dependencies = ["pandas==3.1.2", "pyarrow==27.0.0", "universal-pathlib"]
# [tool.dagwire]
# preload = ["pandas", "pyarrow.parquet", "pyarrow.dataset", "pyarrow.pandas_compat", "upath.implementations.local"]
# ///
import os

import pandas

from dagwire import Bundle, Dag, storage_path


def create_frame() -> pandas.DataFrame:
    numbers = pandas.RangeIndex(1_000_000)
    return pandas.DataFrame({"id": numbers, "price": numbers / 4, "day": pandas.to_datetime(numbers % 365, unit="D")})


def read_frame(frame: pandas.DataFrame) -> None:
    assert frame["id"].iloc[-1] == 999_999


def store_frame() -> str:
    with storage_path(url := f"file://{os.environ['STORE']}/frame.parquet").open("wb") as file:
        create_frame().to_parquet(file)
    return url


def fetch_frame(url: str) -> None:
    with storage_path(url).open("rb") as file:
        read_frame(pandas.read_parquet(file))


bundle = Bundle()
for dag_id, producer, consumer in (
    ("native_frame", create_frame, read_frame),
    ("native_stored", store_frame, fetch_frame),
):
    dag = Dag(dag_id)
    dag.task(consumer)(dag.task(producer)())
    bundle.register(dag)
if __name__ == "__main__":
    bundle.serve()
