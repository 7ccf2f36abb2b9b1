"""Dataframes and tagged values, which Airflow's serializer would otherwise change."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Any

from airflow.sdk import XComArg

from dagwire.airflow.adapter import xcom
from dagwire.airflow.adapter.attributes import get_expand_input
from dagwire.errors import InvalidValue
from dagwire.values import wire_format
from dagwire.values.wire_format import UNSET_KEYS, EncodedBlob, TaggedDict, TaggedList, is_wrapper, parse_blob

_OPERATOR_MODULE_PREFIX = "dagwire.airflow."


def preserve_encoded_values() -> AbstractContextManager[None]:
    """Return a context in which Airflow loads a dataframe or a tagged value as a plain dict, under any backend."""

    def convert_stored_dict(stored: dict[str, Any], default_convert: Callable[[Any], Any]) -> Any:
        if is_wrapper(stored) and UNSET_KEYS in stored:
            return stored["__var"] | {UNSET_KEYS: stored[UNSET_KEYS]}
        if is_wrapper(stored) and wire_format.DTYPE in stored:
            return _build_items_blob(stored["__var"], stored[wire_format.DTYPE], stored[wire_format.SHAPE])
        return blob.payload if (blob := parse_blob(stored)) else default_convert(stored)

    return xcom.intercept_deserialization(convert_stored_dict)


def _uses_airflow_serializer() -> bool:
    return xcom.is_default_backend() or xcom.is_object_storage_backend()


def convert_backend_frame(frame: EncodedBlob) -> Any:
    """Convert `frame` for the XCom backend. A custom backend may detect dataframes, so it receives a real one."""
    if _uses_airflow_serializer() or frame.library != "pandas" or not has_pandas():
        return frame.to_serializer_form()
    from dagwire.values.dataframes import read_frame

    return read_frame(frame.decode_content(), "pandas")


def convert_output_frame(frame: EncodedBlob, task: Any, value_description: str) -> Any:
    """Convert `frame` to a stored form that every downstream reader of `task` loads unchanged.

    Airflow loads the arguments of a `@task.dagwire`, and would turn an envelope into a pandas dataframe.
    """
    readers = _list_readers(task)
    dagwire_task_ids = [reader.task_id for reader in readers if _is_dagwire_task(reader)]
    other_task_ids = [reader.task_id for reader in readers if not _is_dagwire_task(reader)]
    if not dagwire_task_ids or (
        has_pandas() and frame.library == "pandas" and (other_task_ids or frame.is_airflow_readable)
    ):
        return convert_backend_frame(frame)
    if not other_task_ids:
        return frame.payload
    effect = "change its types. Return a pandas frame" if has_pandas() else "fail. Install pandas and pyarrow there"
    raise InvalidValue(
        f"{value_description} holds a {frame.library} frame that both {other_task_ids[0]!r} and the @task.dagwire "
        f"{dagwire_task_ids[0]!r} take. Airflow would load it for both with the pandas of its own environment, "
        f"and so {effect}, or give each of the two a task of its own to read from"
    )


def select_stored_form(value: EncodedBlob | TaggedList, task: Any, value_description: str) -> Any:
    """Return the stored form of `value`, an inline task's frame or array, or None if Airflow gets the real object.

    A stock task's operator gets the real object. The stored form replaces it only where storing that would fail: if
    Airflow's environment lacks its library, or if its serializer does not support the type and a `@task.dagwire` is
    downstream. `task` is the running task, or None for a SetXCom request.
    """
    libraries = value.required_libraries if isinstance(value, EncodedBlob) else ("numpy",)
    has_libraries = all(map(find_spec, libraries))
    if has_libraries and ("pandas" in libraries or not _uses_airflow_serializer() or not _has_dagwire_consumer(task)):
        return None
    if isinstance(value, EncodedBlob) and value.is_frame:
        return convert_backend_frame(value) if task is None else convert_output_frame(value, task, value_description)
    if task and task.do_xcom_push and (readers := [item for item in _list_readers(task) if not _is_dagwire_task(item)]):
        raise InvalidValue(
            f"{value_description} holds a NumPy array, which Airflow's serializer cannot store for "
            f"{readers[0].task_id!r}. Return its tolist(), or make that task a @task.dagwire"
        )
    return value.payload if isinstance(value, EncodedBlob) else _build_items_blob(list(value), value.dtype, value.shape)


def _has_dagwire_consumer(task: Any) -> bool:
    """Return whether a `@task.dagwire` may read the value, which is so for any XCom if `task` is None."""
    if task is None:
        return True
    descendants = task.dag.get_task(task.task_id).get_flat_relatives(upstream=False)
    return bool(task.do_xcom_push) and any(map(_is_dagwire_task, descendants))


class TagStorer:
    """The storage format of a TaggedDict or TaggedList, chosen so that a stock task reads a plain dict or list."""

    def __init__(self, task: Any, result: object) -> None:
        """Inspect the readers of `task`, the running `@task.dagwire`. Pass None unless `result` is its return value."""
        readers = _list_readers(task) if task else []
        # Any downstream task may pull the value by name, and an empty operator runs no code.
        descendants = task.dag.get_task(task.task_id).get_flat_relatives(upstream=False) if readers else []
        self._has_only_dagwire_readers = bool(readers) and all(
            _is_dagwire_task(descendant) or _is_empty_operator(descendant) for descendant in descendants
        )
        self._has_mapped_reader = any(reader.is_mapped for reader in readers)
        # Another backend may not load values with Airflow's serializer, which removes the wrapper.
        self._can_wrap = _uses_airflow_serializer()
        self._iterated_result = result if task and is_result_iterated(task) else None

    def store_tagged_value(self, tagged_value: TaggedDict | TaggedList, plain_value: Any) -> Any:
        if tagged_value is self._iterated_result:
            return plain_value
        if isinstance(tagged_value, TaggedDict):
            tags = {UNSET_KEYS: list(tagged_value.unset_keys)}
            # Airflow loads a mapped task's arguments before its operator exists, and would remove a wrapper.
            if self._has_only_dagwire_readers and (self._has_mapped_reader or not self._can_wrap):
                return plain_value | tags
            return {"__type": "dict", "__var": plain_value} | tags if self._can_wrap else plain_value
        can_wrap = self._can_wrap and xcom.has_deserializer(wire_format.LIST_CLASS)
        if self._has_only_dagwire_readers and (self._has_mapped_reader or not can_wrap):
            return _build_items_blob(plain_value, tagged_value.dtype, tagged_value.shape)
        return tagged_value.wrap_items(plain_value) if can_wrap else plain_value


def is_result_iterated(task: Any) -> bool:
    """Return whether Airflow iterates over the result of `task`, to store its keys, follow a branch or count items."""
    if task.multiple_outputs or hasattr(task, "do_branch"):
        return True
    return any(task.dag.get_task(task.task_id).iter_mapped_dependants())


def _build_items_blob(items: list[Any], dtype: str, shape: list[int]) -> dict[str, Any]:
    return {wire_format.BLOB_TYPE_KEY: wire_format.ITEMS_BLOB_TYPE, "items": items, "dtype": dtype, "shape": shape}


def _list_readers(task: Any) -> list[Any]:
    return [reader for reader in task.dag.get_task(task.task_id).downstream_list if _reads_output(reader, task.task_id)]


def has_pandas() -> bool:
    return bool(find_spec("pandas") and find_spec("pyarrow"))


def _is_dagwire_task(task: Any) -> bool:
    operator_class = task.operator_class if task.is_mapped else type(task)
    return any(base.__module__.startswith(_OPERATOR_MODULE_PREFIX) for base in operator_class.__mro__)


def _is_empty_operator(task: Any) -> bool:
    return not task.is_mapped and bool(task.inherits_from_empty_operator)


def _reads_output(reader: Any, task_id: str) -> bool:
    arguments = [reader.partial_kwargs, get_expand_input(reader)] if reader.is_mapped else reader
    return any(source.task_id == task_id for source, _ in XComArg.iter_xcom_references(arguments))
