from airflow.sdk import DAG
from airflow.sdk.execution_time import task_runner

from dagwire.airflow import DagwireOperator


def serialize_rendered_fields():
    task = DagwireOperator(task_id="t", dag=DAG("d"), bundle="app", op_args=[[0] * 5000]).prepare_for_execution()
    task.render_template_fields({})
    task_runner._serialize_template_field = lambda value, name: [len(item) for item in value or ()]
    fields = task_runner._serialize_rendered_fields(task)
    assert fields["op_args"] == [4096]
    assert len(task.op_args[0]) == 5000
    # The replaced serializer would have returned a list for each.
    assert (fields["op_kwargs"], fields["templates_dict"]) == ({}, None)
