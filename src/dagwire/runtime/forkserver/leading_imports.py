"""The libraries that a function imports before any other statement, which a fork server can import in advance.

Invariants:
- Only the code object is read, so no source file is parsed.
- An unknown instruction ends the list. A new version of Python can therefore make a start slower, but never wrong.
"""

import dis
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from importlib.machinery import all_suffixes
from types import CodeType

from dagwire.runtime.forkserver.tested_libraries import INERT_STANDARD_MODULES, is_tested_module

_CONSTANT_INSTRUCTIONS = frozenset(["LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"])
# A function's prologue, and the instructions that bind an import's result to a name.
_PASSIVE_INSTRUCTIONS = frozenset(
    "RESUME NOP EXTENDED_ARG MAKE_CELL COPY_FREE_VARS RETURN_GENERATOR POP_TOP SWAP IMPORT_FROM "
    "STORE_FAST STORE_DEREF STORE_GLOBAL".split()
)
# The module that a package imports when one of these attributes is first read.
_LAZY_ATTRIBUTES = {
    "airflow.sdk.BaseHook": "airflow.sdk.bases.hook",
    "airflow.sdk.Connection": "airflow.sdk.definitions.connection",
    "airflow.sdk.Variable": "airflow.sdk.definitions.variable",
    "pydantic.BaseModel": "pydantic.main",
}


def find_leading_imports(code: CodeType, explicit_names: Collection[str] = ()) -> tuple[str, ...]:
    """Return the names that the function `code` imports first from tested packages, or those of `explicit_names`.

    `from a import b` yields `a.b`, which may be an attribute: `resolve_modules` reduces the names to modules.
    """
    explicit_packages = {name.partition(".")[0] for name in explicit_names}
    names: list[str] = []
    for name in _iterate_imported_names(code):
        if is_tested_module(name) or name.partition(".")[0] in explicit_packages:
            names.append(name)
        elif not is_harmless_import(name):
            break
    return tuple(dict.fromkeys(names))


def is_harmless_import(name: str) -> bool:
    """Return whether `name` is of the standard library or dagwire, and its import cannot affect a later import."""
    if name.partition(".")[0] == "dagwire":
        return not name.startswith(("dagwire.airflow", "dagwire.testing"))
    return not INERT_STANDARD_MODULES.isdisjoint([name, name.rpartition(".")[0]])


def resolve_modules(names: Iterable[str], directories: Sequence[str]) -> tuple[str, ...]:
    """Return the longest prefix of each of `names` that is a module in `directories`, without duplicates.

    Tasks that import different attributes of a module then share a server. A name with no such prefix ends the list.
    """
    modules: list[str] = []
    for imported_name in names:
        name = _LAZY_ATTRIBUTES.get(imported_name, imported_name)
        while name and not has_module(name, directories):
            name = name.rpartition(".")[0]
        if not name:
            break
        modules.append(name)
    return tuple(dict.fromkeys(modules))


def has_module(name: str, directories: Iterable[str]) -> bool:
    """Return whether one of `directories` has a file or a directory for the module `name`."""
    paths = (os.path.join(directory, *name.split(".")) for directory in directories)
    return any(os.path.isdir(path) or any(os.path.isfile(path + end) for end in all_suffixes()) for path in paths)


def _iterate_imported_names(code: CodeType) -> Iterator[str]:
    """Yield the dotted names in the absolute `import` statements at the start of `code`."""
    constants: list[object] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname in _CONSTANT_INSTRUCTIONS:
            constants.append(instruction.argval)
        elif instruction.opname == "IMPORT_NAME" and len(constants) == 2 and constants[0] == 0:
            module, attributes = instruction.argval, constants[1]
            yield from [f"{module}.{name}" for name in attributes] if isinstance(attributes, tuple) else [module]
            constants.clear()
        # A pending constant belongs to an assignment or a relative import.
        elif instruction.opname not in (["EXTENDED_ARG"] if constants else _PASSIVE_INSTRUCTIONS):
            return
