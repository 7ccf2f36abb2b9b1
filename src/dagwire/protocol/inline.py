"""The body of an inline task, which `@task.dagwire` sends in the first frame."""

from dagwire.protocol.message import Record

# The operator sets this environment variable for a bundle, whose Airflow then reads the worker's settings.
WORKER_CONFIG_VARIABLE = "_DAGWIRE_WORKER_CONFIG"


class InlineModule(Record, frozen=True):
    """The global namespace of one or more functions."""

    name: str
    imports: dict[str, tuple[str, str]] = {}
    """The module and the attribute that each global name refers to. An empty attribute denotes the module itself."""
    name_errors: dict[str, str] = {}
    """The message of the NameError for each name whose value cannot be sent."""


class InlineFunction(Record, frozen=True):
    """A `def` statement without its decorators, or a `lambda` expression."""

    module_index: int
    path: str
    """The key in `InlineBody.sources`. Tracebacks show this path."""
    span: tuple[int, int, int, int]
    """The first line, first column, last line and end column, as in `ast`."""
    is_lambda: bool = False
    cell_indexes: dict[str, int] = {}
    """The cell of each closure variable. Functions that share a variable have the same index."""
    evaluated_defaults: list[str] = []
    """The parameters whose default expressions the runtime evaluates. Other defaults are in `InlineBody.values`."""
    is_dedented: bool = False
    """Whether multi-line strings lose the function's indentation and their blank lines' spaces, as in a stock task."""


class InlineBody(Record, frozen=True):
    sources: dict[str, str]
    """The text of each file that defines one of `functions`, by path."""
    modules: list[InlineModule]
    """The namespaces of `functions`. The first becomes `__main__`."""
    functions: list[InlineFunction]
    """The task's function, and then the functions that it uses."""
    values: bytes = b""
    """A pickle of the global variables, closure variables, defaults and attributes of `functions`, or empty."""
    submodules: list[str] = []
    """The submodules that `functions` reach as attributes of an imported package."""
    string_args: list[str] = []
    airflow_paths: list[str] = []
    """The directories that Airflow appends to `sys.path`. They apply if the environment has Airflow."""
