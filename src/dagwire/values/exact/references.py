"""References to classes and functions by module and qualified name."""

import sys
from functools import reduce
from importlib import import_module
from typing import Any

from dagwire.values.wire_format import EncodingError

# Airflow imports a Dag file under a generated name with this prefix.
_DAG_MODULE_PREFIX = "unusual_prefix_"
_DEFINITION_HINT = "Define it at the top level of a module that both sides import, or send plain data"


def find_reference(target: Any, qualified_name: str | None = None) -> tuple[str, str]:
    """Return the module name and qualified name of `target`. Raises EncodingError if they do not identify it."""
    qualified_name = qualified_name or target.__qualname__
    module_name = getattr(target, "__module__", None) or type(target).__module__
    if module_name == "__main__" or module_name.startswith(_DAG_MODULE_PREFIX):
        raise EncodingError(
            f"needs {qualified_name}, which is defined in the Dag file, and so cannot be imported. {_DEFINITION_HINT}"
        )
    # A private submodule may not exist in the receiver's version, as with `pathlib._local`.
    for candidate in (module_name.partition("._")[0], module_name):
        try:
            if reduce(getattr, qualified_name.split("."), sys.modules[candidate]) is target:
                return candidate, qualified_name
        except (KeyError, AttributeError):
            continue
    raise EncodingError(f"needs {module_name}.{qualified_name}, which cannot be imported by name. {_DEFINITION_HINT}")


def import_reference(module_name: str, qualified_name: str, environment_description: str) -> Any:
    """Import `qualified_name` from `module_name`. Raises EncodingError, naming `environment_description`."""
    try:
        return reduce(getattr, qualified_name.split("."), import_module(module_name))
    except Exception as error:
        raise build_import_error(f"{module_name}.{qualified_name}", environment_description, error) from None


def build_import_error(name: str, environment_description: str, error: Exception) -> EncodingError:
    return EncodingError(
        f"needs {name}, which {environment_description} cannot import ({type(error).__name__}: {error}). "
        "Install its package there, or send plain data"
    )
