"""Detection of the parameter of an inline task's function that receives dagwire's Context."""

import ast
import inspect
import linecache
import re
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

from dagwire.values.introspection.annotations import get_union_members
from dagwire.values.introspection.signature import get_signature, is_context


def find_context_parameter(function: Callable[..., Any]) -> str | None:
    """Return the name of the parameter of `function` that is annotated with dagwire's Context, or None."""
    for name, parameter in get_signature(function).parameters.items():
        annotation = parameter.annotation
        if annotation is parameter.empty or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if is_context(annotation) or _is_context_name(annotation, inspect.unwrap(function)):
            return name
    return None


def _is_context_name(annotation: Any, function: Any) -> bool:
    """Return whether `annotation` is an unevaluated name of dagwire's Context in the module of `function`.

    A name that is undefined at run time is looked up in the module's imports, which may be under `TYPE_CHECKING`.
    A `Context` that is neither defined nor imported is dagwire's.
    """
    references = [getattr(member, "__forward_arg__", member) for member in get_union_members(annotation)]
    text = " ".join(reference for reference in references if isinstance(reference, str))
    if "[" in (text := re.sub(r"(?:\w+\.)?(?:Optional|Union)\[", "", text)):
        return False
    for dotted_name in re.findall(r"[\w.]+", text):
        root, *attributes = dotted_name.split(".")
        if root in function.__globals__:
            value = reduce(lambda owner, name: getattr(owner, name, None), attributes, function.__globals__[root])
            if is_context(value):
                return True
        elif dotted_name.endswith("Context"):
            source = "".join(linecache.getlines(function.__code__.co_filename, function.__globals__))
            origin = _list_imports(source).get(root, "dagwire.Context" if root == "Context" else root)
            if re.fullmatch(r"dagwire(\.\w+)*\.Context", ".".join([origin, *attributes])):
                return True
    return False


@lru_cache(maxsize=4)
def _list_imports(source: str) -> dict[str, str]:
    """Map each name that an import or a class statement anywhere in `source` binds to its qualified origin."""
    origins: dict[str, str] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            origins |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
        elif isinstance(node, ast.ClassDef):
            origins[node.name] = node.name
    return origins
