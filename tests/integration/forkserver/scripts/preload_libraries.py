"""Workloads for preloaded libraries. Each sets `computed_value`, and `random_values` if its library draws any."""

import http.server
import io
import random
import threading
from concurrent.futures import ThreadPoolExecutor


def draw_random_value():
    random_values = [random.random()]


def multiply_pandas_frames():
    import numpy
    import pandas

    frame = pandas.DataFrame(numpy.ones((600, 600)))
    computed_value = list(ThreadPoolExecutor(4).map(lambda _: float((frame @ frame).sum().sum()), range(4)))
    random_values = [pandas.Series(range(9999)).sample(5).tolist()]


def aggregate_arrow_table():
    import pyarrow.compute
    import pyarrow.csv

    table = pyarrow.csv.read_csv(io.BytesIO(b"k,n\n" + b"1,2\n3,4\n" * 900_000))
    computed_value = table.group_by("k").aggregate([("n", "sum")]).sort_by("k").to_pydict()
    random_values = pyarrow.compute.random(3).to_pylist()


def query_duckdb_table():
    import duckdb

    duckdb.sql("set threads = 4; create table t as select range n from range(3000000)")
    computed_value = duckdb.sql("select count(distinct n % 1000) from t").fetchall()[0][0]
    random_values = list(duckdb.sql("select random(), uuid()::text").fetchall()[0])


def fit_sklearn_models():
    from sklearn import datasets, ensemble, model_selection, utils

    x, y = datasets.make_classification(1000, random_state=0)
    models = ensemble.HistGradientBoostingClassifier(max_iter=5), ensemble.RandomForestClassifier(8, n_jobs=2)
    computed_value = [float(model.set_params(random_state=0).fit(x, y).score(x, y)) for model in models]
    random_values = [utils.shuffle(list(range(99))), model_selection.train_test_split(range(99))[0]]


def call_grpc_server():
    import grpc

    server = grpc.server(ThreadPoolExecutor(4))
    echo_handler = grpc.unary_unary_rpc_method_handler(lambda request, _: request)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("s", {"echo": echo_handler})])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.unary_unary("/s/echo")
        computed_value = list(ThreadPoolExecutor(4).map(lambda n: int(call(b"%d" % n, timeout=20)), range(20)))
    server.stop(0).wait()


def start_echo_server():
    invocation_ids = []

    class PathEchoHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            invocation_ids.append(self.headers["amz-sdk-invocation-id"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.path.encode())

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), PathEchoHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"


def read_s3_objects(url, invocation_ids):
    import boto3
    import botocore.config

    client = boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=url,
        aws_access_key_id="made-up",
        aws_secret_access_key="made-up",
        config=botocore.config.Config(proxies={}),
    )

    def read_object(key):
        return client.get_object(Bucket="b", Key=str(key))["Body"].read().decode()

    computed_value = list(ThreadPoolExecutor(4).map(read_object, range(8)))
    random_values = invocation_ids[:1]


def send_requests_requests(url):
    import requests

    session = requests.Session()
    session.trust_env = False
    computed_value = list(ThreadPoolExecutor(4).map(lambda n: session.get(f"{url}/{n}", timeout=20).text, range(8)))
    random_values = [requests.Request("POST", url, files={"file": b""}).prepare().headers["Content-Type"]]


def send_httpx_requests(url):
    import httpx

    client = httpx.Client(trust_env=False)
    computed_value = list(ThreadPoolExecutor(4).map(lambda n: client.get(f"{url}/{n}").text, range(8)))
    random_values = [httpx.Request("POST", url, files={"file": b""}).headers["Content-Type"]]


def multiply_numpy_arrays():
    import numpy

    array = numpy.ones((600, 600))
    computed_value = list(ThreadPoolExecutor(4).map(lambda _: float((array @ array).sum()), range(4)))
    random_values = [numpy.random.rand(), numpy.random.default_rng().random()]


def solve_scipy_systems():
    import numpy
    from scipy import fft, linalg, stats

    matrix = numpy.eye(500) * 2
    computed_value = list(ThreadPoolExecutor(4).map(lambda _: float(linalg.inv(matrix).sum()), range(4)))
    computed_value.append(float(fft.fft2(matrix, workers=4)[0, 0].real))
    random_values = [float(stats.norm.rvs()), float(stats.qmc.Sobol(1).random()[0, 0])]


def validate_pydantic_models():
    import uuid

    import pydantic

    id_field = pydantic.Field(default_factory=uuid.uuid4)
    model = pydantic.create_model("Row", __module__="app", count=int, id=(uuid.UUID, id_field))
    computed_value = list(ThreadPoolExecutor(4).map(lambda n: model(count=str(n)).count, range(8)))
    random_values = [str(model(count=1).id)]


def query_sqlalchemy_engine():
    import sqlalchemy.orm

    engine = sqlalchemy.create_engine("sqlite://")

    def select_value(expression):
        with sqlalchemy.orm.Session(engine) as session:
            return session.scalar(sqlalchemy.select(expression))

    computed_value = list(ThreadPoolExecutor(4).map(select_value, map(sqlalchemy.literal, range(8))))
    random_values = [select_value(sqlalchemy.func.random())]


def list_public_submodules(package):
    import importlib.util
    import pkgutil

    directories = importlib.util.find_spec(package).submodule_search_locations
    names = [module.name for module in pkgutil.iter_modules(directories)]
    result = [f"{package}.{name}" for name in names if not name.startswith("libarrow")]  # these are no Python modules


def get_site_directories():
    import sys

    result = [path for path in sys.path if path.endswith("site-packages")]


def get_parent_memory():
    import os
    import pathlib

    status = pathlib.Path(f"/proc/{os.getppid()}/status").read_text()
    result = int(status.partition("VmRSS:")[2].split()[0]) * 1024
