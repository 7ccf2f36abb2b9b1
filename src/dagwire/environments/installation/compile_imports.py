"""A script that compiles the modules that importing some others would load, without executing any of them.

Usage: compile_imports.py PARENT_PID DIRECTORY MODULE...

It runs under an environment's interpreter, so it imports only the standard library. Several processes with the same
arguments share the work, since each skips a file that another has locked or compiled. Imports are matched as text,
which is much faster than parsing. A wrong match only adds or omits bytecode.
"""

import fcntl
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source

_STATEMENT = re.compile(
    r"\n(?:(?P<indent> {4})?(?:from (?P<dots>\.*)(?P<module>[\w.]*) )?import (?P<names>\([^)]*|.*)|(?P<header>\w.*))"
)
_EXECUTED_BLOCK = re.compile(r"(try|else|if|with)\b(?!.*TYPE_CHECKING)")


def iterate_imports(source: str, package: str) -> Iterator[str]:
    """Yield the absolute names that `source`, a module of `package`, imports outside functions and TYPE_CHECKING."""
    header = ""
    for match in _STATEMENT.finditer("\n" + source):
        if match["header"]:
            header = match["header"]
        elif not match["indent"] or _EXECUTED_BLOCK.match(header):
            base = package.rsplit(".", len(match["dots"]) - 1)[0] if match["dots"] else ""
            for name in re.findall(r"[\w.]+", re.sub(r"#.*|\bas \w+", "", match["names"])) or [""]:
                yield ".".join(filter(None, (base, match["module"], name)))


def compile_modules(parent_pid: int, directory: str, names: list[str]) -> None:
    """Compile the modules `names` in `directory` and their imports, until the process `parent_pid` exits."""
    pending, visited = [*names], {""}
    while pending and os.getppid() == parent_pid:
        if (name := pending.pop()) in visited:
            continue
        visited.add(name)
        stem, parent = os.path.join(directory, *name.split(".")), name.rpartition(".")[0]
        pending.append(parent)
        path, package = (f"{stem}/__init__.py", name) if os.path.isdir(stem) else (f"{stem}.py", parent)
        # The name is not a module of `directory`, the file is locked, or it is for another Python version.
        with suppress(OSError, SyntaxError, ValueError), open(path, encoding="utf-8-sig", errors="replace") as file:
            pending += iterate_imports(file.read(), package)
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.exists(cache_from_source(path)):
                SourceFileLoader(name, path).get_code(name)


if __name__ == "__main__":
    compile_modules(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
