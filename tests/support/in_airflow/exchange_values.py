"""Passes values through the operator's side of the exact form, and prints the outcomes as JSON.

Standard input holds SAMPLES in the exact form.
"""

import json
import pickle
import sys
from importlib.util import find_spec
from unittest.mock import patch

from airflow.sdk import DAG, Asset, AssetAlias, ObjectStoragePath, task
from lazy_object_proxy import Proxy
from msgspec import Raw, msgpack

from dagwire.airflow.relay import xcom_values
from dagwire.airflow.relay.xcom_values import decode_for_airflow, encode_for_bundle
from dagwire.errors import InvalidValue
from dagwire.values.encoding.decode import decode_raw
from dagwire.values.exact.encoder import encode_exact
from tests.unit.values.exact_samples import PENDULUM_SAMPLES, SAMPLES, describe_value


def produce_value():
    return None


def consume_value(value):
    return value


with DAG("values") as dag:
    task.dagwire(consume_value)(task.dagwire(produce_value, task_id="for_inline")())
    task(consume_value, task_id="stock")(task.dagwire(produce_value, task_id="for_stock")())
    task.dagwire(consume_value, task_id="mapped").expand(value=task.dagwire(produce_value, task_id="for_mapping")())


def send_argument(value):
    return decode_raw(encode_for_bundle(value, "rows", receiver="inline"), "rows")


def return_result(value, task_id="for_inline", hidden_modules=()):
    """Return what the operator of `task_id` returns for `value`, if Airflow's environment lacks `hidden_modules`."""
    raw = encode_exact(value, "the return value")
    with (
        patch.object(xcom_values, "get_current_context", lambda: {"task": dag.get_task(task_id)}),
        patch.dict(sys.modules, dict.fromkeys(hidden_modules)),
    ):
        return decode_for_airflow(raw, "the return value")


def get_error_message(function, *args):
    try:
        function(*args)
    except InvalidValue as error:
        return str(error)


def get_stock_argument(value):
    """Return `value` as a stock operator passes it. Pickling drops some fields of a pendulum value."""
    return pickle.loads(pickle.dumps(value)) if any(value is sample for sample in PENDULUM_SAMPLES) else value


def list_changed_samples(send, get_expected=lambda value: value):
    pairs = ((describe_value(get_expected(value)), describe_value(send(value))) for value in SAMPLES)
    return [expected for expected, actual in pairs if actual != expected]


assets = [Asset("sales", "file:///sales", extra={"a": 1}), AssetAlias("latest"), Asset.ref(name="sales")]
path = send_argument(ObjectStoragePath("file:///sales/a.csv", conn_id="files", auto_mkdir=True))
outcomes = {
    "changed arguments": list_changed_samples(send_argument, get_stock_argument),
    "changed results": list_changed_samples(return_result),
    "encoded samples": bytes(encode_for_bundle(SAMPLES, "rows", receiver="proxy")).hex(),
    "received samples": describe_value(decode_raw(Raw(sys.stdin.buffer.read()), "rows")) == describe_value(SAMPLES),
    "assets are equal": repr(send_argument(assets)) == repr(assets),
    "path": [type(path).__name__, str(path), path.storage_options["auto_mkdir"]],
    "proxy": describe_value(send_argument([Proxy(lambda: {1: (2,)})])) == describe_value([{1: (2,)}]),
    "malformed blob": get_error_message(send_argument, {"__dagwire_sealed__": "ndarray items"}),
}
if find_spec("pandas"):
    import numpy
    import pandas

    frame = pandas.DataFrame({"amount": [1, 2], "region": ["eu", None]})
    arrays = {"numbers": numpy.arange(3), "objects": numpy.array([1, "a"], object)}
    stored_frame = return_result(frame, hidden_modules=["pandas"])
    object_frame = xcom_values.encode_frame_without_pyarrow(Raw(msgpack.encode(stored_frame)))
    outcomes |= {
        "frame is real": frame.equals(return_result(frame)),
        "frame passes without pandas": frame.equals(send_argument(json.loads(json.dumps(stored_frame)))),
        "arrays pass": repr(send_argument(json.loads(json.dumps(return_result(arrays))))) == repr(arrays),
        "array for a stock task": type(return_result(arrays["numbers"], "for_stock")).__name__,
        "array without numpy": get_error_message(return_result, arrays, "for_stock", ["numpy"]),
        "mapped array": get_error_message(return_result, arrays["numbers"], "for_mapping"),
        "object frame": bytes(object_frame).hex(),
    }
print(json.dumps(outcomes))
