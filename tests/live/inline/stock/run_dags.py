"""Run each Dag of the file `sys.argv[1]` with `dag.test()`, and write the outcomes as JSON to `sys.argv[2]`."""

import importlib.util
import json
import sys
from pathlib import Path

import pendulum
from airflow.models.xcom import XComModel
from airflow.sdk import DAG
from airflow.utils.file import get_unique_dag_module_name
from airflow.utils.session import create_session

dag_file, output_file = map(Path, sys.argv[1:])
sys.path.append(str(dag_file.parent))
spec = importlib.util.spec_from_file_location(get_unique_dag_module_name(str(dag_file)), dag_file)
module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
outcomes = {}

for name, construct in module.CONSTRUCTIONS.items():
    try:
        outcomes[name] = {"state": "success", "value": construct()}
    except Exception as error:
        outcomes[name] = {"state": "failed", "value": None, "error": str(error)}

for dag in [value for value in vars(module).values() if isinstance(value, DAG)]:
    run = dag.test(logical_date=pendulum.parse("2026-03-04T05:06:07+00:00"))
    with create_session() as session:
        rows = session.query(XComModel).filter_by(dag_id=dag.dag_id, key="return_value")
        values = {row.task_id: row.value for row in rows}
    for instance in run.get_task_instances():
        error_file = Path(f"{instance.task_id}.error")
        error = error_file.read_text() if error_file.exists() else None
        outcomes[instance.task_id] = {"state": instance.state, "value": values.get(instance.task_id), "error": error}

output_file.write_text(json.dumps(outcomes, default=repr))
