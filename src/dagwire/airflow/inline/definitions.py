"""Lookup of a function's definition in its source file.

The file may have changed since its import. A definition is therefore returned only if the file's current text compiles
to the function's code object.
"""

import __future__

import ast
import dis
import io
import linecache
import tokenize
import warnings
from collections.abc import Iterator
from functools import lru_cache
from importlib.util import decode_source
from types import CodeType, FunctionType
from typing import NamedTuple, TypeAlias

from dagwire.errors import UsageError

FunctionNode: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class SourceFile:
    """The parsed and compiled `text` of the file at `path`. `flags` are passed to `compile`."""

    def __init__(self, path: str, text: str, flags: int) -> None:
        self.path, self.text = path, text
        with warnings.catch_warnings(action="ignore"):  # the import has already issued any SyntaxWarning
            tree = ast.parse(text, path)
            self.code_objects = list(iterate_code_objects(compile(tree, path, "exec", flags, dont_inherit=True)))
        nodes = list(ast.walk(tree))
        self.function_nodes = [node for node in nodes if isinstance(node, FunctionNode)]
        self.import_nodes = [node for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]


class FunctionDefinition(NamedTuple):
    file: SourceFile
    node: FunctionNode


_parse_file = lru_cache(maxsize=16)(SourceFile)


def find_definition(function: FunctionType) -> FunctionDefinition:
    """Return the definition of `function`. Raise UsageError if it has no source, or if the source has changed."""
    code = function.__code__
    path = code.co_filename
    try:
        if not (text := _read_source(function)):
            raise UsageError(f"the source of {code.co_name}() cannot be read from {path}. Define it in a .py file")
        file = _parse_file(path, text, code.co_flags & __future__.annotations.compiler_flag)
    except (SyntaxError, ValueError):
        pass  # the file was valid at its import
    else:
        # pytest rewrites the `assert` statements of a test module, so its code never matches the source.
        is_unchanged = code in file.code_objects or "@pytest_ar" in function.__globals__
        nodes = [node for node in file.function_nodes if _is_definition_of(node, code)]
        if is_unchanged and nodes:
            # Lambdas that are nested on one line all contain the innermost one's instructions.
            return FunctionDefinition(file, max(nodes, key=lambda node: node.col_offset))
    raise UsageError(
        f"{path} has changed since it was imported, and line {code.co_firstlineno} no longer has the imported code of "
        f"{code.co_name}(). Run the task again. If this error repeats, delete the __pycache__ beside that file"
    )


def _read_source(function: FunctionType) -> str:
    """Return the text of the file that defines `function`, with LF line endings, or "" if there is none."""
    path = function.__code__.co_filename
    try:
        if get_data := getattr(function.__globals__.get("__loader__"), "get_data", None):  # also reads zip archives
            return decode_source(get_data(path))
        with open(path, "rb") as file:
            return decode_source(file.read())
    except OSError:
        return "".join(linecache.getlines(path))  # a code generator may have registered the text


def _is_definition_of(node: FunctionNode, code: CodeType) -> bool:
    if not isinstance(node, ast.Lambda):
        first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
        return (node.name, first_line) == (code.co_name, code.co_firstlineno)
    if ("<lambda>", node.lineno) != (code.co_name, code.co_firstlineno):
        return False
    start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
    positions = (item.positions for item in dis.get_instructions(code) if item.opname != "RETURN_VALUE")
    spans = [((item.lineno, item.col_offset), (item.end_lineno, item.end_col_offset)) for item in positions if item]
    return all(start <= first and last <= end for first, last in spans if last[1])


def can_dedent(definition: FunctionDefinition) -> bool:
    """Return whether each line of `definition` has the indentation of its `def`, as a stock task requires."""
    if isinstance(definition.node, ast.Lambda):
        return False
    lines = _get_lines(definition)
    margin = lines[0][: definition.node.col_offset]
    return all(line.startswith(margin) or line.strip()[:1] in ("", "#") for line in lines)


def find_hash_lines(definition: FunctionDefinition) -> list[int]:
    """Return the numbers of the lines of `definition` that start with `#` inside a multi-line string."""
    lines = _get_lines(definition)
    indexes = {index for index, line in enumerate(lines) if line.lstrip().startswith("#")}
    if indexes and not isinstance(definition.node, ast.Lambda):
        tokens = tokenize.generate_tokens(iter(lines).__next__)
        comment_indexes = {token.start[0] - 1 for token in tokens if token.type == tokenize.COMMENT}
        return [definition.node.lineno + index for index in sorted(indexes - comment_indexes)]
    return []


def _get_lines(definition: FunctionDefinition) -> list[str]:
    return io.StringIO(definition.file.text).readlines()[definition.node.lineno - 1 : definition.node.end_lineno]


def iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the code objects that are nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iterate_code_objects(constant)


def find_free_names(function: FunctionType, node: FunctionNode) -> dict[str, bool]:
    """Map each global or closure variable that `function`, defined by `node`, may read to whether it is required.

    A name is not required if only annotations use it, or if the function assigns it.
    """
    loaded_names, stored_names = set(function.__code__.co_freevars), set()
    for code in iterate_code_objects(function.__code__):
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "DELETE_GLOBAL"):
                loaded_names.add(instruction.argval)
            elif instruction.opname in ("STORE_GLOBAL", "STORE_NAME"):
                stored_names.add(instruction.argval)
    annotations = [
        annotation
        for child in ast.walk(node)
        for annotation in (getattr(child, "annotation", None), getattr(child, "returns", None))
        if annotation
    ]
    annotation_nodes = {child for annotation in annotations for child in ast.walk(annotation)}
    body = [node.body] if isinstance(node, ast.Lambda) else node.body
    body_nodes = {child for statement in body for child in ast.walk(statement)} - annotation_nodes
    required_names = (loaded_names - stored_names) & {child.id for child in body_nodes if isinstance(child, ast.Name)}
    for child in annotation_nodes:
        if isinstance(child, ast.Name):
            loaded_names.add(child.id)
        elif isinstance(child, ast.Constant) and isinstance(child.value, str):  # such as "dagwire.Context"
            loaded_names.add(child.value.partition(".")[0])
    return {name: name in required_names for name in sorted(loaded_names)}
