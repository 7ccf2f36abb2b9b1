"""One Dag for each case, in a file named after the case. As a script, prints the import errors as JSON."""

import json
import sys
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG, Asset, task

MINUTE = timedelta(minutes=1)
STUB_OPTIONS = {
    "repeated": {
        "execution_timeout": MINUTE,
        "params": {"a": [1]},
        "do_xcom_push": False,
        "outlets": [Asset("s3://b/k")],
    },
    "execution_timeout": {"execution_timeout": MINUTE},
    "longer_timeout": {"execution_timeout": MINUTE},
    "mapped": {"execution_timeout": MINUTE},
    "params": {"params": {"a": 1}},
    "fewer_params": {"params": {"a": 1, "b": 2}},
    "other_param_default": {"params": {"a": 1}},
    "do_xcom_push": {"do_xcom_push": False},
    "pushing_handler": {"do_xcom_push": False},
    "outlets": {"outlets": [Asset("sales")]},
    "other_outlet": {"outlets": [Asset("sales")]},
    **{
        key: {"outlets": [Asset("sales", "s3://b/sales")]}
        for key in ["other_outlet_name", "other_outlet_uri", "outlet_alias", "outlet_reference"]
    },
    "lineage_outlet": {"outlets": [{"table": "sales"}]},
    "run_as_user": {"run_as_user": "etl"},
    "pre_execute": {"pre_execute": print},
    "callback": {"on_failure_callback": print},
    "no_bundle": {"execution_timeout": MINUTE},
    "other_queue": {"queue": "java", "execution_timeout": MINUTE},
    "routed_queue": {"queue": "executables", "execution_timeout": MINUTE},
    "other_sdk": {"queue": "executables", "execution_timeout": MINUTE},
    "policy": {"queue": "moved_by_policy"},
}
DAG_OPTIONS = {"dag_params": {"params": {"a": 1}}, "default_args": {"default_args": {"execution_timeout": MINUTE}}}


def score_rows(top: int = 4): ...
def score_rows_with_renamed_parameter(limit: int = 4): ...
def score_rows_with_equal_default(top: int = 3): ...
def score_rows_with_typed_defaults(rate: float = 0.2, columns: frozenset = frozenset("abcdefgh")): ...


def build_dag(case):
    declarations = {
        "renamed_default": score_rows_with_renamed_parameter,
        "equal_default": score_rows_with_equal_default,
        "typed_default": score_rows_with_typed_defaults,
    }
    declaration = declarations.get(case, score_rows)
    with DAG(case, **DAG_OPTIONS.get(case, {})) as dag:
        stub = task.stub(declaration, task_id="score", **{"queue": "dagwire"} | STUB_OPTIONS.get(case, {}))
        if case == "mapped":
            stub.expand(top=[1])
        elif case in ("default", *declarations):
            stub()
        else:
            stub(1)
    return dag


if __name__ == "__main__":
    from airflow.dag_processing.dagbag import DagBag

    directory = Path(sys.argv[1])
    bag = DagBag(directory, bundle_path=directory, bundle_name="dags-folder")
    errors = {Path(file).stem: text for file, text in bag.import_errors.items()}
    print(json.dumps(dict.fromkeys(bag.dags) | errors))
