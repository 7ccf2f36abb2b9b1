"""Normalization of serialized Dags, which removes the differences that docs/architecture.md lists as deliberate."""

import json

from dagwire import Bundle
from dagwire.local.dag_model import strip_type_tags
from dagwire.serialize.dag import serialize_dag

IGNORED_FIELDS = (
    "task_type _task_module _operator_name ui_color ui_fgcolor python_callable_name template_fields template_ext "
    "template_fields_renderers op_args op_kwargs has_retry_policy _disallow_kwargs_override _expand_input_attr queue "
    "_post_execute_hook"
).split()


def register_and_serialize(dag):
    Bundle().register(dag)
    return json.loads(json.dumps(serialize_dag(dag._member.graph, "/dags/app", "app")))


def normalize_dag(data):
    dag = {key: value for key, value in data["dag"].items() if "fileloc" not in key and key != "_processor_dags_folder"}
    client_defaults = data.get("client_defaults", {}).get("tasks", {})  # Airflow writes the deployment's defaults once
    dag["tasks"] = {
        task["__var"]["task_id"]: normalize_task(client_defaults | task["__var"], dag) for task in dag["tasks"]
    }
    dag["dag_dependencies"] = list(
        {json.dumps(dependency): dependency for dependency in dag["dag_dependencies"]}.values()
    )
    return dag


def normalize_task(task, dag):
    ignored = IGNORED_FIELDS + ([] if task["task_type"] == "TriggerDagRunOperator" else task["template_fields"])
    task = {**task, **strip_type_tags(task.get("partial_kwargs", {})), "partial_kwargs": None}
    task["expand_input"] = task.pop(task.get("_expand_input_attr"), None)
    task["params"] = [param for param in task.get("params", ()) if param[1]["source"] == "task"]
    task["_can_skip_downstream"] = task.get("_can_skip_downstream") and not task.get("_is_mapped")
    defaults = {"retry_delay": 300, "start_date": dag.get("start_date"), "end_date": dag.get("end_date")}
    is_set = {key: value not in (None, False, [], defaults.get(key)) for key, value in task.items()}
    return {key: value for key, value in task.items() if is_set[key] and key not in ignored}


def find_differences(actual, expected, path=""):
    if isinstance(actual, dict) and isinstance(expected, dict):
        path = actual.get("dag_id", path)
        for key in actual.keys() | expected.keys():
            yield from find_differences(actual.get(key), expected.get(key), f"{path}/{key}")
    elif actual != expected:
        yield f"{path}: {actual!r:.200} != {expected!r:.200}"
