"""A task's view of its enclosing loop."""

from typing import Any

from dagwire.errors import UsageError
from dagwire.protocol.data import GetXCom, GetXComSequenceSlice
from dagwire.runtime.api.calls.xcoms import RETURN_KEY, fetch_xcom, fetch_xcom_slice
from dagwire.runtime.api.task_state import TaskExecutionState
from dagwire.values.conversion.convert import convert_value


class Loop:
    """The loop iteration that a task runs in. `index` starts at 1."""

    def __init__(self, state: TaskExecutionState) -> None:
        loop = state.details.ti_context.loop
        if loop is None:
            raise UsageError(f"task {state.details.ti.task_id!r} is not in a loop, so it has no ctx.loop")
        self.index = loop.index
        self.max_iterations = loop.max_iterations
        self._loop = loop
        self._state = state

    @property
    def previous(self) -> Any:
        """The result of the loop's last task in the previous iteration, or None in the first iteration."""
        return None if self.index == 1 else self._fetch_result(previous=True)

    @property
    def result(self) -> Any:
        """The result of the loop's last task in this iteration, for use in the `until` function."""
        return self._fetch_result(previous=False)

    def _fetch_result(self, *, previous: bool) -> Any:
        ti, dispatcher = self._state.details.ti, self._state.dispatcher
        address = RETURN_KEY, ti.dag_id, ti.run_id, self._loop.terminal_task_id
        if self._loop.terminal_is_mapped:
            request = GetXComSequenceSlice(*address, None, None, None, False, previous)
            value = dispatcher.run_call(fetch_xcom_slice(request))
        else:
            value = dispatcher.run_call(fetch_xcom(GetXCom(*address, previous_iteration=previous)))
        return convert_value(value, Any, "the loop's result")
