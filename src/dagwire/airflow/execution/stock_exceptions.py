"""The exceptions that the stock operators raise, which an inline task's callbacks, listeners and retry policy get."""

from subprocess import CalledProcessError

from msgspec.structs import replace

from dagwire.airflow.adapter.exceptions import AirflowException, AirflowFailException
from dagwire.airflow.execution.handler_exceptions import ExceptionClass, find_class, rebuild_exception
from dagwire.protocol.outcomes import RaisedException

# Airflow's task runner ends the retries for these, which a stock operator never raises for its function.
_FINAL_CLASS_NAMES = ("AirflowSensorTimeout", "AirflowTaskTerminated")


class EnvironmentBuildError(AirflowException, CalledProcessError):  # type: ignore[misc, valid-type]
    """A failure to build an environment. A stock operator raises the CalledProcessError of its installer."""

    def __init__(self, message: str) -> None:
        CalledProcessError.__init__(self, 1, ["uv"])

    def __str__(self) -> str:
        return str(self.args[0])


def build_exit_error(exit_code: int, function_name: str) -> Exception:
    """Return the exception for the process of `function_name`, which ended with `exit_code` and with no result."""
    if exit_code == 0:  # a stock operator then fails to open its result file
        return FileNotFoundError(f"{function_name}() exited with status 0 and returned no result")
    return CalledProcessError(exit_code, [function_name])


def get_exit_code(system_exit: RaisedException) -> int:
    """Return the status with which the interpreter exits for the uncaught `system_exit`."""
    code = system_exit.args[0] if system_exit.args else None
    return code % 256 if isinstance(code, int) else int(code is not None)


def build_function_error(raised: RaisedException, function_name: str, is_final: bool) -> BaseException:
    """Return the stock operator's exception for `raised`, which is also an instance of the classes of `raised`.

    With `is_final`, it is also an AirflowFailException, which ends the retries.
    """
    stock_error: Exception = CalledProcessError(1, [function_name])
    excluded_class: ExceptionClass = AirflowException
    if raised.message and ("builtins", "Exception") in raised.classes:
        stock_error = AirflowException(f"Process returned non-zero exit status 1.\n{raised.message}")
        excluded_class = CalledProcessError  # a callback distinguishes an exception from an exit by this class
    own_classes = [
        name
        for name in raised.classes
        if not any(
            base is excluded_class or base.__name__ in _FINAL_CLASS_NAMES
            for base in getattr(find_class(*name), "__mro__", ())
        )
    ]
    stock_class = type(stock_error)
    combined = replace(
        raised,
        classes=own_classes,
        message=str(stock_error),
        args=raised.args if raised.members else list(stock_error.args),
        attributes=raised.attributes | vars(stock_error),
    )
    return rebuild_exception(combined, AirflowFailException if is_final else BaseException, stock_class)
