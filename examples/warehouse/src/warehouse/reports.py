import sys
from dataclasses import dataclass
from importlib import resources

from dagwire import Dag


@dataclass
class Sale:
    region: str
    amount: int


dag = Dag("warehouse")


@dag.task
def extract() -> list[Sale]:
    import sqlalchemy

    # `Engine.execute` is gone from SQLAlchemy 2, which Airflow needs.
    database = sqlalchemy.create_engine("sqlite://")
    database.execute("CREATE TABLE sales (region TEXT, amount INTEGER)")
    database.execute("INSERT INTO sales VALUES ('eu', 10), ('us', 5), ('eu', 7)")
    return [Sale(*row) for row in database.execute("SELECT * FROM sales")]


@dag.task
def revenue(rows: list[Sale]) -> dict[str, int]:
    import duckdb
    import pandas

    query = resources.files("warehouse").joinpath("queries/revenue.sql").read_text()
    totals = duckdb.connect().register("sales", pandas.DataFrame(rows)).execute(query).fetchall()
    return dict(totals)


@dag.task
def interpreter() -> str:
    return "{}.{}".format(*sys.version_info)


revenue(extract().output), interpreter()
