"""Rebuilding a handler's exception in Airflow's process, for the task's retry policy, callbacks and listeners.

Classes are looked up only in modules that this process has imported, and no `__init__` is called.
"""

import sys
from contextlib import suppress
from types import BuiltinFunctionType
from typing import Any

from dagwire.protocol.outcomes import RaisedException

ExceptionClass = type[BaseException]

# Airflow's task runner does not treat these as failures, and the bundle has already reported one.
_CONTROL_FLOW_CLASSES = frozenset(
    "AirflowRescheduleException AirflowSkipException DagRunTriggerException DownstreamTasksSkipped "
    "TaskAwaitingInput TaskDeferred".split()
)


def rebuild_exception(
    raised: RaisedException, required_base: ExceptionClass = BaseException, stock_class: ExceptionClass | None = None
) -> BaseException:
    """Rebuild `raised` as its original class, or as a proxy class with the same name and known base classes.

    With `stock_class`, the result always has a proxy class, which inherits from `stock_class` and has its name.
    """
    original = None if stock_class else _build_original_exception(raised, required_base)
    error = original or _build_proxy_exception(raised, required_base, stock_class)
    if raised.cause:
        _set_attribute(error, "__cause__", rebuild_exception(raised.cause))
    return error


def _build_original_exception(raised: RaisedException, required_base: ExceptionClass) -> BaseException | None:
    """Rebuild `raised` with its original class. Return None if that class is not imported or the message differs."""
    original_class = find_class(*raised.classes[0])
    if original_class and issubclass(original_class, required_base):
        for args in (raised.args, [raised.message]):
            with suppress(Exception):
                if str(error := _create_exception(original_class, raised, args)) == raised.message:
                    return error
    return None


def _build_proxy_exception(
    raised: RaisedException, required_base: ExceptionClass, stock_class: ExceptionClass | None
) -> BaseException:
    loaded_classes = _find_classes(raised)
    for index in range(len(loaded_classes)):
        with suppress(Exception):  # a class of an extension module may allow no subclass or no instance
            proxy_class = _define_proxy_class(raised, [*loaded_classes[index:], required_base], stock_class)
            return _create_exception(proxy_class, raised, raised.args)
    return _create_exception(_define_proxy_class(raised, [required_base], stock_class), raised, raised.args)


def _define_proxy_class(
    raised: RaisedException, classes: list[ExceptionClass], stock_class: ExceptionClass | None
) -> ExceptionClass:
    module, qualified_name = (stock_class.__module__, stock_class.__qualname__) if stock_class else raised.classes[0]
    bases = _remove_redundant_bases([*classes, stock_class or BaseException])

    def get_class(error: BaseException) -> type:
        """Return a class that was imported after the proxy was built, if any: `isinstance` checks `__class__` too."""
        return next((base for base in _find_classes(raised) if not issubclass(type(error), base)), type(error))

    def is_same_class(proxy: type, other: object) -> bool:
        """Compare `proxy` equal to the original class, since a rule with `match_subclasses=False` uses `==`."""
        return other is proxy or any(other is known for known in (stock_class, find_class(*raised.classes[0])) if known)

    metaclass_bases = _remove_redundant_bases([type(base) for base in bases])
    metaclass = type("ProxyType", metaclass_bases, {"__eq__": is_same_class, "__hash__": type.__hash__})
    namespace = {
        "__module__": module,
        "__qualname__": qualified_name,
        "__class__": property(get_class),
        "__str__": lambda _: raised.message,
        "__repr__": lambda error: f"{type(error).__name__}({raised.message!r})",
    }
    proxy: ExceptionClass = metaclass(qualified_name.rpartition(".")[2], bases, namespace)
    return proxy


def _remove_redundant_bases(classes: list[Any]) -> tuple[Any, ...]:
    unique = dict.fromkeys(classes)
    return tuple(base for base in unique if not any(base in other.__mro__[1:] for other in unique))


def _create_exception(exception_class: Any, raised: RaisedException, args: list[Any]) -> BaseException:
    allocate = next(base.__new__ for base in exception_class.__mro__ if isinstance(base.__new__, BuiltinFunctionType))
    group_args = (raised.args[0], list(map(rebuild_exception, raised.members))) if raised.members else ()
    error: BaseException = allocate(exception_class, *group_args)
    for name, value in [*raised.attributes.items(), ("args", group_args or tuple(args))]:
        _set_attribute(error, name, value)
    return error


def _set_attribute(error: BaseException, name: str, value: object) -> None:
    with suppress(Exception):  # the attribute is read-only in this version of the class
        BaseException.__setattr__(error, name, value)


def _find_classes(raised: RaisedException) -> list[ExceptionClass]:
    return [exception_class for name in raised.classes if (exception_class := find_class(*name))]


def find_class(module: str, qualified_name: str) -> ExceptionClass | None:
    """Look up `qualified_name` in the `__dict__` of `module`, since a module's `__getattr__` may import."""
    target: Any = sys.modules.get(module)
    for name in qualified_name.split("."):
        target = getattr(target, "__dict__", {}).get(name)
    if not (isinstance(target, type) and issubclass(target, BaseException)):
        return None
    airflow_bases = {base.__name__ for base in target.__mro__ if base.__module__.startswith("airflow.")}
    return None if airflow_bases & _CONTROL_FLOW_CLASSES else target
