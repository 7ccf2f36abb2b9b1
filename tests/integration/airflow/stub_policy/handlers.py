"""Handlers for the stubs of `stubs_dag.py`. The Dag id names the case."""

from decimal import Decimal

from dagwire import Asset, AssetAlias, Bundle, TaskHandler


def score_rows(top: int = 3) -> None: ...
def score_rows_with_typed_defaults(
    rate: Decimal = Decimal("0.20"), columns: frozenset[str] = frozenset("abcdefgh")
) -> None: ...


OPTIONS_BY_DAG_ID = {
    "repeated": {"execution_timeout": 60, "params": {"a": [1]}, "do_xcom_push": False, "outlets": [Asset("s3://b/k")]},
    "longer_timeout": {"execution_timeout": 600},
    "fewer_params": {"params": {"a": 1}},
    "other_param_default": {"params": {"a": 2}},
    "other_outlet": {"outlets": [Asset("other")]},
    "other_outlet_name": {"outlets": [Asset("s3://b/sales")]},
    "other_outlet_uri": {"outlets": [Asset("sales", "s3://b/old")]},
    "outlet_alias": {"outlets": [AssetAlias("sales")]},
    "outlet_reference": {"outlets": [Asset.ref(name="sales")]},
    "pushing_handler": {"do_xcom_push": True},
}
PLAIN_DAG_IDS = """plain execution_timeout params dag_params do_xcom_push outlets run_as_user pre_execute default_args
mapped default renamed_default equal_default callback other_queue routed_queue policy lineage_outlet""".split()

bundle = Bundle()
bundle.register(TaskHandler("typed_default", "score", score_rows_with_typed_defaults))
for dag_id, options in ({dag_id: {} for dag_id in PLAIN_DAG_IDS} | OPTIONS_BY_DAG_ID).items():
    bundle.register(TaskHandler(dag_id, "score", score_rows, **options))
if __name__ == "__main__":
    bundle.serve()
