"""A loader for source code that tests run in a subprocess. The code is stored in files so that the linter checks it.

The code for `tests/x/test_name.py` is in `tests/x/scripts/name.py`, as the bodies of top-level functions. That file is
parsed and never imported, so it may import modules that exist only in the subprocess.
"""

import ast
import textwrap
from functools import partial
from pathlib import Path


class Scripts:
    """The top-level functions of the script file for `test_file`, as source code generators.

    `Scripts(__file__).name(**constants)` returns the body of the function `name` as the source of a module.
    The source begins with the file's top-level imports that the body uses, and an assignment for each of `constants`.
    A parameter that is not passed declares a name that other code defines.
    """

    def __init__(self, test_file):
        path = Path(test_file)
        source = (path.parent / "scripts" / path.name.removeprefix("test_")).read_text()
        statements = ast.parse(source).body
        self._lines = source.splitlines()
        self._imports = [node for node in statements if isinstance(node, ast.Import | ast.ImportFrom)]
        for node in statements:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                setattr(self, node.name, partial(self._build_source, node))

    def _build_source(self, function, /, **constants):
        first_statement = function.body[0]
        first_line = min(node.lineno for node in [first_statement, *getattr(first_statement, "decorator_list", [])])
        body = textwrap.dedent("\n".join(self._lines[first_line - 1 : function.end_lineno]))
        if function.end_lineno == function.lineno:
            body = ast.unparse(function.body)
        used_names = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
        header = [*self._select_imports(used_names), *(f"{name} = {value!r}" for name, value in constants.items())]
        return "".join(f"{line}\n" for line in ["; ".join(header), body] if line)

    def _select_imports(self, used_names):
        for node in self._imports:
            for alias in node.names:
                if (alias.asname or alias.name.partition(".")[0]) in used_names:
                    prefix = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
                    yield f"{prefix}import {ast.unparse(alias)}"
