"""Storage of a task's return value as XComs, so that other tasks can read it, select its keys and map over it."""

import logging
from typing import Any

from dagwire.errors import AirflowError, InvalidValue
from dagwire.protocol.framing import NIL
from dagwire.protocol.outcomes import Returned
from dagwire.runtime.api.calls.secrets import warn_about_secret
from dagwire.runtime.api.calls.xcoms import RETURN_KEY, encode_xcom, push_encoded_xcom
from dagwire.runtime.api.task_state import TaskExecutionState
from dagwire.values.encoding.encode import encode_for_wire
from dagwire.values.introspection.signature import Signature
from dagwire.values.key_validation import find_key_error
from dagwire.values.masking import format_excerpt
from dagwire.values.wire_format import BLOB_TYPE_KEY, CLASSNAME, DATA

_DEFAULT_MAX_MAP_LENGTH = 1024
# Each key costs a request, so above this count a handler must set `multiple_outputs` explicitly.
_MAX_INFERRED_KEYS = 1000


def push_result(state: TaskExecutionState, result: Any) -> None:
    dispatcher, node = state.dispatcher, state.job.node
    if state.job.operator and state.job.operator.body:
        from dagwire.values.exact.encoder import encode_exact

        # The operator returns an equal object, and Airflow validates and stores it as it does for a stock task.
        exact_result = encode_exact(result, "the return value", matches_pickle=True)
        warn_about_secret(dispatcher, exact_result, "The task's result")
        dispatcher.send_request(Returned(exact_result))
        return
    data = encode_for_wire(result, "the return value")
    if node and state.job.is_mapped_over and isinstance(data, dict) and data.get(BLOB_TYPE_KEY) == "ndarray":
        data = encode_for_wire(list(result), "the return value")
    items = data[DATA] if isinstance(data, dict) and data.get(CLASSNAME) == "builtins.tuple" else data
    is_dict = isinstance(data, dict) and CLASSNAME not in data and BLOB_TYPE_KEY not in data
    length = len(items) if is_dict or isinstance(items, list) else None
    if node and not state.job.is_mapped_over:
        length = None
    elif node and length is None:
        raise InvalidValue(
            f"other tasks map over this one, so it must return a list or a dict, not {format_excerpt(result, 60)}"
        )
    if result is None:
        return
    encoded_result = encode_xcom(dispatcher, RETURN_KEY, data)
    if state.job.config.multiple_outputs and not is_dict:
        raise InvalidValue(f"multiple_outputs=True needs a dict, but the task returned a {type(result).__name__}")
    output_keys = result if state.job.config.multiple_outputs and isinstance(result, dict) else ()
    if invalid_keys := [key for key in output_keys if not isinstance(key, str)]:
        excerpt = format_excerpt(invalid_keys, 60)
        raise InvalidValue(f"multiple_outputs=True needs str keys, but the task returned {excerpt}")
    warn_about_secret(dispatcher, encoded_result, "The task's result")
    for key in _select_output_keys(state, data) if is_dict else ():
        dispatcher.run_call(push_encoded_xcom(dispatcher, key, encode_xcom(dispatcher, key, data[key])))
    del data, items
    if state.job.operator:
        dispatcher.send_request(Returned(encoded_result))
        return
    # A handler does not know whether a task maps over it, so it always sends the length. Airflow rejects a length above
    # its limit, and probing with a nil value is much cheaper than sending a large value twice.
    try:
        if length is not None and length > _DEFAULT_MAX_MAP_LENGTH:
            dispatcher.run_call(push_encoded_xcom(dispatcher, RETURN_KEY, NIL, length))
        dispatcher.run_call(push_encoded_xcom(dispatcher, RETURN_KEY, encoded_result, length))
    except AirflowError as error:
        if length is None or error.status_code != 400:
            raise
        if node:
            raise InvalidValue(
                f"other tasks map over these {length:,} items, which Airflow refused ({error}). "
                "Return batches, or raise [core] max_map_length"
            ) from None
        state.write_log(
            logging.WARNING,
            f"These {length:,} items are more than [core] max_map_length allows, so a task that maps over them "
            "will be upstream_failed. If one does, return batches or raise that setting",
        )
        dispatcher.run_call(push_encoded_xcom(dispatcher, RETURN_KEY, encoded_result))


def _select_output_keys(state: TaskExecutionState, data: dict[str, Any]) -> list[str]:
    job, multiple_outputs = state.job, state.job.config.multiple_outputs
    keys = [key for key in data if key != RETURN_KEY]
    if multiple_outputs is not None:
        return keys if multiple_outputs else []
    if job.operator:  # the operator pushes the keys, according to its own multiple_outputs
        return []
    # As for a stock task, the annotation decides. A handler's stub has its own, which Airflow does not send.
    is_annotated = job.kind.stores_return_value and job.function is not None and Signature(job.function).returns_mapping
    if not is_annotated and job.node:
        return []
    if not is_annotated and len(keys) > _MAX_INFERRED_KEYS:
        raise InvalidValue(
            f"the handler returned a dict of {len(keys):,} keys, and Airflow does not say whether other tasks read "
            'single keys of it, as in out["key"]. Give its TaskHandler multiple_outputs=False, or True if they do'
        )
    if not is_annotated:  # inferred keys must not overwrite XComs that the task pushed
        keys = [key for key in keys if key not in state.dispatcher.pushed_keys]
    if invalid_keys := [key for key in keys if find_key_error(key)]:
        excerpt = format_excerpt(invalid_keys, 300)
        state.write_log(logging.WARNING, f"These keys can be read from the whole dict only: {excerpt}")
    return [key for key in keys if not find_key_error(key)]
