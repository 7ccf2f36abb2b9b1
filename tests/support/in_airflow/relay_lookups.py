"""Send a lookup for each of KEYS through a `Relay` with a scripted supervisor, and print the replies as JSON."""

import json

from airflow.sdk.exceptions import AirflowRuntimeError
from airflow.sdk.execution_time import comms, task_runner
from airflow.secrets import BaseSecretsBackend
from msgspec import Raw, msgpack, to_builtins

from dagwire.airflow.relay.server import Relay
from dagwire.host.supervisor import encode_reply


class ScriptedBackend(BaseSecretsBackend):
    def get_variable(self, key):
        if key.startswith("backend_down"):
            raise ConnectionError("made-up-secret")
        return {"surrogate": "caf\udce9", "in_backend": "backend value", "not_json": {1, 2}}.get(key)

    def get_conn_value(self, conn_id):
        if conn_id.startswith("backend_down"):
            raise ConnectionError("made-up-secret")
        return {"surrogate": '{"conn_type": "http", "host": "caf\\udce9"}', "in_backend": "http://host"}.get(conn_id)


class ScriptedSupervisor:
    def send(self, msg):
        if isinstance(msg, comms.MaskSecret):
            return None
        is_variable = isinstance(msg, comms.GetVariable)
        key = msg.key if is_variable else msg.conn_id
        if key == "api_down":
            raise AirflowRuntimeError(comms.ErrorResponse(error="API_SERVER_ERROR", detail={"status_code": 503}))
        if key == "api_refuses":
            return comms.ErrorResponse(error="GENERIC_ERROR")
        if not key.endswith("in_api"):
            return comms.ErrorResponse(error="VARIABLE_NOT_FOUND" if is_variable else "CONNECTION_NOT_FOUND")
        if is_variable:
            return comms.VariableResult(key=key, value="API value")
        fields = dict.fromkeys(["schema", "login", "password", "port", "extra"])
        return comms.ConnectionResult(conn_id=key, conn_type="http", host="api-host", **fields)


def send_lookup(request):
    body, error = Relay().handle_request(Raw(msgpack.encode(request)))
    encode_reply(1, body, error)
    return to_builtins(body or error)


KEYS = "missing api_down api_refuses in_api in_backend backend_down backend_down_in_api surrogate not_json".split()
if __name__ == "__main__":
    task_runner.SUPERVISOR_COMMS = ScriptedSupervisor()
    requests = {key: [{"type": "GetVariable", "key": key}, {"type": "GetConnection", "conn_id": key}] for key in KEYS}
    print(json.dumps({key: list(map(send_lookup, request_pair)) for key, request_pair in requests.items()}))
