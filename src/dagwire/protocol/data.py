"""Messages for Variables, Connections, XComs and masking. Values are `Raw`, already validated by `dagwire.values`."""

from msgspec import Raw, field

from dagwire.protocol.framing import get_nil
from dagwire.protocol.message import Message, Request, SharedRequest


class GetVariable(SharedRequest, frozen=True):
    key: str


class VariableResult(Message, frozen=True):
    key: str
    value: str | None = None


class PutVariable(SharedRequest, frozen=True):
    key: str
    value: str | None
    description: str | None


class DeleteVariable(SharedRequest, frozen=True):
    key: str


class GetVariableKeys(SharedRequest, frozen=True):
    prefix: str | None
    limit: int
    offset: int


class VariableKeysResult(Message, frozen=True):
    keys: list[str]
    total_entries: int


class GetConnection(SharedRequest, frozen=True):
    conn_id: str


class ConnectionResult(Message, frozen=True):
    conn_id: str
    conn_type: str | None
    host: str | None = None
    schema: str | None = None
    login: str | None = None
    password: str | None = None
    port: int | None = None
    extra: str | None = None


class MaskSecret(SharedRequest, frozen=True):
    value: Raw
    name: str | None = None


class XComQuery(SharedRequest, frozen=True):
    key: str
    dag_id: str
    run_id: str
    task_id: str


class GetXCom(XComQuery, frozen=True):
    map_index: int | None = None
    include_prior_dates: bool = False
    previous_iteration: bool = False


class XComResult(Message, frozen=True):
    key: str
    value: Raw = field(default_factory=get_nil)


class GetXComCount(XComQuery, frozen=True):
    pass


class XComCountResponse(Message, frozen=True):
    len: int


class GetXComSequenceItem(XComQuery, frozen=True):
    offset: int


class XComSequenceIndexResult(Message, frozen=True):
    root: Raw


class GetXComSequenceSlice(XComQuery, frozen=True):
    start: int | None
    stop: int | None
    step: int | None
    include_prior_dates: bool = False
    previous_iteration: bool = False


class XComSequenceSliceResult(Message, frozen=True):
    root: Raw


# XComs that hold ids or a URL for Airflow's scheduler and UI, and no task data.
SKIP_DECISION_KEY = "skipmixin_key"
TRIGGER_LINK_KEY = "_link_TriggerDagRunLink"
TRIGGER_RUN_ID_KEY = "trigger_run_id"
CONTROL_KEYS = (SKIP_DECISION_KEY, TRIGGER_LINK_KEY, TRIGGER_RUN_ID_KEY)


class SetXCom(Request, frozen=True):
    key: str
    value: Raw
    dag_id: str
    run_id: str
    task_id: str
    map_index: int | None = None
    mapped_length: int | None = None


class DeleteXCom(Request, frozen=True):
    key: str
    dag_id: str
    run_id: str
    task_id: str
    map_index: int | None = None
