"""One offline call of each project. Imports are local to each function because import order can affect the result."""


def call_singer_python():
    import singer

    schema = {
        "type": "object",
        "properties": {"id": {"type": "integer"}, "at": {"type": "string", "format": "date-time"}},
    }
    result = singer.transform({"id": "7", "at": "2026-01-02 03:04"}, schema)


def call_tap_marketo():
    import pendulum
    from tap_marketo.sync import format_value, get_export_end

    result = [
        format_value("2020-01-02 03:04:05", {"type": "string", "format": "date-time"}),
        get_export_end(pendulum.Pendulum(2020, 1, 1), end_days=3).to_date_string(),
    ]


def call_nbconvert():
    import re

    import nbconvert
    import nbformat

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell("# Weekly sales")])
    html, _ = nbconvert.get_exporter("html")().from_notebook_node(notebook)
    result = re.findall("<h1[^>]*>([^<]*)", html)


def call_singer_sdk():
    import contextlib
    import json

    from singer_sdk import Stream, Tap
    from singer_sdk.contrib.msgspec import MsgSpecWriter

    class ShopStream(Stream):
        name = "shops"
        schema = {"type": "object", "properties": {"id": {"type": "integer"}}}

        def get_records(self, context):
            return [{"id": 1}, {"id": 2}]

    class ShopTap(Tap):
        name = "tap-shop"
        message_writer_class = MsgSpecWriter

        def discover_streams(self):
            return [ShopStream(self)]

    with open("messages", "w") as file, contextlib.redirect_stdout(file):
        ShopTap(config={}).sync_all()
    result = [message["record"] for message in map(json.loads, open("messages")) if message["type"] == "RECORD"]  # noqa: SIM115


def call_snowflake():
    import io

    from snowflake.connector.nanoarrow_arrow_iterator import PyArrowRowIterator  # noqa: F401 - loads the extension
    from snowflake.connector.util_text import split_statements

    result = [sql for sql, _ in split_statements(io.StringIO("select ';'; select 2;"))]


def call_airbyte_cdk():
    from airbyte_cdk.sources.declarative.interpolation import InterpolatedString

    template = InterpolatedString.create(
        "{{ config.shop }}/{{ format_datetime('2026-01-02T03:04:05Z', '%Y%m') }}", parameters={}
    )
    result = template.eval({"shop": "lyon"})


def call_dlt():
    import os

    os.environ["DLT_DATA_DIR"] = os.getcwd()  # as root, dlt would store its state in /var
    import dlt

    pipeline = dlt.pipeline("shop", destination="duckdb", dataset_name="sales")
    pipeline.run([{"id": 1, "items": [{"price": 2}, {"price": 3}]}], table_name="orders")
    with pipeline.sql_client() as client:
        result = client.execute_sql("select sum(price) from orders__items")[0][0]


def call_dbt():
    import pathlib
    import subprocess
    import sys

    import duckdb

    pathlib.Path("models").mkdir()
    pathlib.Path("models/total.sql").write_text("select {{ 6 * 7 }} as amount")
    pathlib.Path("dbt_project.yml").write_text("{name: shop, profile: shop}")
    pathlib.Path("profiles.yml").write_text("shop: {target: dev, outputs: {dev: {type: duckdb, path: shop.duckdb}}}")
    subprocess.run([sys.prefix + "/bin/dbt", "run"], check=True)
    with duckdb.connect("shop.duckdb") as database:
        result = database.sql("select amount from total").fetchall()[0][0]


def call_sqlfluff():
    import sqlfluff

    result = sqlfluff.fix("SELECT a  from {{ 'shops' }}\n")


def call_great_expectations():
    import great_expectations as gx
    import pandas

    batch = gx.get_context(mode="ephemeral").data_sources.pandas_default.read_dataframe(
        pandas.DataFrame({"n": [1, 2, 30]})
    )
    validation = batch.validate(gx.expectations.ExpectColumnValuesToBeBetween(column="n", max_value=10))
    result = validation.result["partial_unexpected_list"]


def call_soda_core():
    import pathlib

    import duckdb

    pathlib.Path(".soda").mkdir()  # only this file disables Soda's telemetry
    pathlib.Path(".soda/config.yml").write_text("send_anonymous_usage_stats: false")
    from soda.scan import Scan

    database = duckdb.connect()
    database.sql("create table shops as select * from range(3)")
    scan = Scan()
    scan.add_duckdb_connection(database)
    scan.set_data_source_name("duckdb")
    scan.add_sodacl_yaml_str("checks for shops: [row_count = 3, row_count > 5]")
    scan.execute()
    result = {check["name"]: check["outcome"] for check in scan.get_scan_results()["checks"]}


def call_pandera():
    import pandas
    import pandera.pandas as pa

    schema = pa.DataFrameSchema({"n": pa.Column(int, pa.Check.le(10))})
    try:
        schema.validate(pandas.DataFrame({"n": [1, 30]}), lazy=True)
    except pa.errors.SchemaErrors as errors:
        result = errors.failure_cases["failure_case"].tolist()


def call_papermill():
    import sys

    import nbformat
    import papermill

    cells = [nbformat.v4.new_code_cell("import sys; print(n * 2, sys.prefix, end='')")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "in.ipynb")
    notebook = papermill.execute_notebook("in.ipynb", "out.ipynb", {"n": 21}, kernel_name="python3", language="python")
    result = notebook.cells[-1].outputs[0].text.replace(sys.prefix, "PREFIX")


def call_scikit_learn():
    from sklearn.datasets import load_iris
    from sklearn.model_selection import cross_val_score
    from sklearn.neighbors import KNeighborsClassifier

    result = round(cross_val_score(KNeighborsClassifier(), *load_iris(return_X_y=True), n_jobs=2).mean(), 2)


def call_lightgbm():
    import lightgbm
    import numpy

    numbers = numpy.arange(200.0).reshape(-1, 1)
    model = lightgbm.train(
        {"objective": "binary", "num_threads": 1}, lightgbm.Dataset(numbers, numbers[:, 0] >= 100), 20
    )
    result = model.predict(numpy.array([[5.0], [195.0]])).round().tolist()


def call_mlflow():
    import os
    import pathlib

    import mlflow

    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    client = mlflow.MlflowClient(pathlib.Path("runs").absolute().as_uri())
    run = client.create_run(client.create_experiment("shop")).info.run_id
    client.log_metric(run, "loss", 0.25)
    result = client.get_run(run).data.metrics


def call_geospatial_libraries():
    import geopandas
    import rasterio.warp
    import shapely

    geopandas.GeoSeries([shapely.Point(1, 0)], crs=4326).to_crs(3857).to_file("shops.gpkg")
    (x,), _ = rasterio.warp.transform("EPSG:4326", "EPSG:3857", [1], [0])
    result = [round(geopandas.read_file("shops.gpkg").geometry[0].x), round(x)]


def call_prefect():
    import anyio
    import pendulum
    from prefect.server.schemas.schedules import CronSchedule

    dates = anyio.run(CronSchedule(cron="0 6 * * 1").get_dates, 2, pendulum.datetime(2026, 1, 1))
    result = [date.isoformat() for date in dates]


def call_dagster():
    import dagster

    @dagster.asset(name="prices")
    def list_prices():
        return [2, 3]

    @dagster.asset(name="total")
    def sum_prices(prices):
        return sum(prices)

    result = dagster.materialize([list_prices, sum_prices]).output_for_node("total")


def call_luigi():
    import luigi

    class GreetingTask(luigi.Task):
        def output(self):
            return luigi.LocalTarget("greeting")

        def run(self):
            with self.output().open("w") as file:
                file.write("hello")

    result = [luigi.build([GreetingTask()], local_scheduler=True), open("greeting").read()]  # noqa: SIM115


def call_kedro():
    import kedro.framework.project  # noqa: F401 - configures logging
    from kedro.io import DataCatalog, MemoryDataset
    from kedro.pipeline import Node, Pipeline
    from kedro.runner import SequentialRunner

    def sum_prices(prices):
        return sum(prices)

    catalog = DataCatalog({"prices": MemoryDataset([2, 3])})
    result = SequentialRunner().run(Pipeline([Node(sum_prices, "prices", "total")]), catalog)["total"].load()
