"""The types of `task`, `branch`, `short_circuit` and `sensor`, for annotations only.

Type checkers select the first matching overload. A first parameter that accepts any object would also accept a Context
but receives data, so that overload comes first. Next is a function that takes the Context, and last is any other
function. Each may be a coroutine function.
"""

from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar, Unpack, overload

from dagwire.authoring.kinds.branch import ShortCircuitOptions
from dagwire.authoring.kinds.sensor import SensorOptions
from dagwire.authoring.options import NamedTaskOptions
from dagwire.authoring.task import SensorTask, ShortCircuitTask, Task
from dagwire.values.introspection.signature import ContextBase

# This layer cannot import Context, so C matches it through its base class. To match `Context | None`, mypy needs None
# in the bound. pyright does not, and with None it would match `int | None` too.
MYPY = False  # mypy treats this name as true; pyright uses the first declaration
if not MYPY:
    _ContextBound: TypeAlias = ContextBase  # pyright: ignore[reportRedeclaration]
else:
    _ContextBound: TypeAlias = ContextBase | None  # pyright: ignore[reportRedeclaration]
C = TypeVar("C", bound=_ContextBound)
P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
_BoolResult: TypeAlias = bool | Coroutine[Any, Any, bool]


class _TakesAnything(Protocol[P, R_co]):
    """A function whose first parameter accepts any object. One overload checks that, and the other captures `P`."""

    @overload
    def __call__(self, first: object, /, *args: Any, **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class TaskWrapper(Protocol):
    """The decorator that `dag.task(**options)` returns. It converts a function to a Task."""

    @overload
    def __call__(self, fn: _TakesAnything[P, Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
    @overload
    def __call__(self, fn: _TakesAnything[P, R], /) -> Task[P, R]: ...
    @overload
    def __call__(self, fn: Callable[Concatenate[C, P], Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
    @overload
    def __call__(self, fn: Callable[Concatenate[C, P], R], /) -> Task[P, R]: ...
    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
    @overload
    def __call__(self, fn: Callable[P, R], /) -> Task[P, R]: ...


class TaskDecorator(Protocol):
    """The type of `dag.task` and `dag.branch`, which take a function, options, or both."""

    @overload
    def __call__(
        self, fn: _TakesAnything[P, Coroutine[Any, Any, R]], /, **options: Unpack[NamedTaskOptions]
    ) -> Task[P, R]: ...
    @overload
    def __call__(self, fn: _TakesAnything[P, R], /, **options: Unpack[NamedTaskOptions]) -> Task[P, R]: ...
    @overload
    def __call__(
        self, fn: Callable[Concatenate[C, P], Coroutine[Any, Any, R]], /, **options: Unpack[NamedTaskOptions]
    ) -> Task[P, R]: ...
    @overload
    def __call__(self, fn: Callable[Concatenate[C, P], R], /, **options: Unpack[NamedTaskOptions]) -> Task[P, R]: ...
    @overload
    def __call__(
        self, fn: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[NamedTaskOptions]
    ) -> Task[P, R]: ...
    @overload
    def __call__(self, fn: Callable[P, R], /, **options: Unpack[NamedTaskOptions]) -> Task[P, R]: ...
    @overload
    def __call__(self, /, **options: Unpack[NamedTaskOptions]) -> TaskWrapper: ...


class ShortCircuitWrapper(Protocol):
    """The decorator that `dag.short_circuit(**options)` returns. It converts a function to a ShortCircuitTask."""

    @overload
    def __call__(self, fn: _TakesAnything[P, object], /) -> ShortCircuitTask[P]: ...
    @overload
    def __call__(self, fn: Callable[Concatenate[C, P], object], /) -> ShortCircuitTask[P]: ...
    @overload
    def __call__(self, fn: Callable[P, object], /) -> ShortCircuitTask[P]: ...


class ShortCircuitDecorator(Protocol):
    """The type of `dag.short_circuit`, which takes a function, options, or both."""

    @overload
    def __call__(
        self, fn: _TakesAnything[P, _BoolResult], /, **options: Unpack[ShortCircuitOptions]
    ) -> ShortCircuitTask[P]: ...
    @overload
    def __call__(
        self, fn: Callable[Concatenate[C, P], _BoolResult], /, **options: Unpack[ShortCircuitOptions]
    ) -> ShortCircuitTask[P]: ...
    @overload
    def __call__(
        self, fn: Callable[P, _BoolResult], /, **options: Unpack[ShortCircuitOptions]
    ) -> ShortCircuitTask[P]: ...
    @overload
    def __call__(self, /, **options: Unpack[ShortCircuitOptions]) -> ShortCircuitWrapper: ...


class SensorWrapper(Protocol):
    """The decorator that `dag.sensor(**options)` returns. It converts a function to a SensorTask."""

    @overload
    def __call__(self, fn: _TakesAnything[P, object], /) -> SensorTask[P]: ...
    @overload
    def __call__(self, fn: Callable[Concatenate[C, P], object], /) -> SensorTask[P]: ...
    @overload
    def __call__(self, fn: Callable[P, object], /) -> SensorTask[P]: ...


class SensorDecorator(Protocol):
    """The type of `dag.sensor`, which takes a function, options, or both."""

    @overload
    def __call__(self, fn: _TakesAnything[P, object], /, **options: Unpack[SensorOptions]) -> SensorTask[P]: ...
    @overload
    def __call__(
        self, fn: Callable[Concatenate[C, P], object], /, **options: Unpack[SensorOptions]
    ) -> SensorTask[P]: ...
    @overload
    def __call__(self, fn: Callable[P, object], /, **options: Unpack[SensorOptions]) -> SensorTask[P]: ...
    @overload
    def __call__(self, /, **options: Unpack[SensorOptions]) -> SensorWrapper: ...
