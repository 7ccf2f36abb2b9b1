"""Pass state of several sizes to the coordinator's supervisor, and print its warnings and API call counts."""

import json
import os
import uuid
from unittest.mock import Mock

from airflow.sdk.execution_time.comms import SetTaskStateStore

from dagwire.airflow.adapter.supervisor import BundleActivitySubprocess


def store_state(byte_count, limit, secrets_backend=""):
    os.environ["AIRFLOW__STATE_STORE__MAX_VALUE_STORAGE_BYTES"] = str(limit)
    os.environ["AIRFLOW__SECRETS__BACKEND"] = secrets_backend
    client, log, task_id = Mock(), Mock(), uuid.UUID(int=1)
    activity = BundleActivitySubprocess(
        id=task_id, client=client, process_log=log, pid=os.getpid(), process=Mock(), stdin=Mock()
    )
    value = "x" * (byte_count - len('""'))
    activity._handle_request(SetTaskStateStore(ti_id=task_id, key="cursor", value=value, expires_at=None), Mock(), 1)
    warnings = [call.args[0] for call in log.warning.call_args_list]
    return {"warnings": warnings, "store_count": client.task_state_store.set.call_count}


results = {
    "above the limit": store_state(1001, 1000),
    "at the limit": store_state(1000, 1000),
    "no limit": store_state(1001, 0),
    "relay": store_state(1001, 1000, "airflow.secrets.environment_variables.EnvironmentVariablesBackend"),
}
print(json.dumps(results))
