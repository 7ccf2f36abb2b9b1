"""The single pass over a project's sources. It runs on the bundle's Python, so it imports no third-party library."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypedDict

_WILDCARD = "*"
_IMPORT_FUNCTIONS = ("import_module", "__import__")
# A call of one of these changes what a later import does, or changes the objects of the libraries imported so far.
_HAZARD_FUNCTIONS = frozenset(
    "filterwarnings simplefilter resetwarnings catch_warnings addsitedir dictConfig fileConfig setLoggerClass chdir "
    "setdlopenflags sched_setaffinity setrlimit setlocale tzset patch_all monkey_patch inject_into_ssl exec".split()
)
_IMPORT_STATE = ("path", "modules", "meta_path", "path_hooks")
_MUTATING_METHODS = ("insert", "append", "extend", "remove", "pop", "clear", "update", "setdefault", "sort", "reverse")


class SourceFacts(TypedDict):
    imports: list[list[str]]
    """Each absolute import statement, at any depth: a module, or a module and one name from it."""
    dynamic_imports: list[str]
    """The modules that the file may import without an import statement."""
    assignments: list[tuple[int, str]]
    """The line number and name pattern of each change to an environment variable. A `*` denotes a computed part."""
    relative_imports: list[str]
    """Each name in a relative import statement, with its leading dots."""
    load_steps: list[str | None]
    """The dotted names that the file imports unconditionally, in order, with None for each other statement."""
    import_hazard_lines: list[int]
    """The lines that may change what a later import does, other than through an environment variable."""
    has_template: bool
    has_param: bool


def read_source_facts(files: Mapping[str, str], target_version: str, libraries: list[str]) -> dict[str, SourceFacts]:
    """Parse each of `files` once.

    A file with a syntax error is not importable, so it has no imports. If this interpreter is not `target_version`,
    the syntax may only be too new, so the file is assumed to import each of `libraries` that it mentions.
    """
    is_target = target_version == "{}.{}".format(*sys.version_info)
    return {name: _read_file(Path(path), libraries, is_target=is_target) for name, path in files.items()}


def _read_file(path: Path, libraries: list[str], *, is_target: bool) -> SourceFacts:
    source = path.read_bytes()
    nodes = _parse_nodes(source)
    facts = SourceFacts(
        imports=[],
        dynamic_imports=[],
        assignments=sorted(_AssignmentFinder(nodes).iterate_changes()),
        relative_imports=[],
        load_steps=_list_load_steps(nodes),
        import_hazard_lines=_list_hazard_lines(nodes) if nodes or not source.strip() else [0],
        has_template=b"{{" in source or b"{%" in source,
        has_param=any(_get_identifier(node) == "Param" for node in nodes),
    )
    for node in nodes:
        match node:
            case ast.Import(aliases):
                facts["imports"] += [[alias.name] for alias in aliases]
            case ast.ImportFrom(str(module), aliases, level=0):
                facts["imports"] += [[module, alias.name] for alias in aliases]
            case ast.ImportFrom():
                facts["relative_imports"] += _list_imported_names(node)
            case ast.Call(function, [ast.Constant(str(module)), *_]) if _get_identifier(function) in _IMPORT_FUNCTIONS:
                facts["dynamic_imports"].append(module)
    if not nodes and not is_target:
        facts["dynamic_imports"] = [library for library in libraries if library.encode() in source]
        facts["assignments"] = [(1, "*")] if b"environ" in source else []
        facts["has_param"] = b"Param" in source
    return facts


def _parse_nodes(source: bytes) -> list[ast.AST]:
    """Return every node, parents first, or no node if `source` does not parse."""
    try:
        return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError):
        return []


def _list_imported_names(statement: ast.Import | ast.ImportFrom) -> list[str]:
    prefix = ""
    if isinstance(statement, ast.ImportFrom):
        prefix = "." * statement.level + (f"{statement.module}." if statement.module else "")
    return [prefix + alias.name for alias in statement.names]


def _list_load_steps(nodes: list[ast.AST]) -> list[str | None]:
    if not (nodes and isinstance(nodes[0], ast.Module)) or "__lazy_modules__" in map(_get_identifier, nodes):
        return [None]
    return list(_iterate_load_steps(nodes[0].body))


def _iterate_load_steps(statements: list[ast.stmt]) -> Iterator[str | None]:
    for statement in statements:
        match statement:
            case ast.Import() | ast.ImportFrom():
                if not getattr(statement, "is_lazy", False):
                    yield from _list_imported_names(statement)
            case ast.Expr(ast.Constant()):  # a docstring
                pass
            case ast.With():
                yield None
                yield from _iterate_load_steps(statement.body)
            case _:
                yield None


def _list_hazard_lines(nodes: list[ast.AST]) -> list[int]:
    """Return the lines among `nodes` that call one of `_HAZARD_FUNCTIONS`, or change the import system or a module."""
    aliases = {node.asname: node.name for node in nodes if isinstance(node, ast.alias) and node.asname}
    modules = {
        alias.asname or alias.name.partition(".")[0]
        for node in nodes
        if isinstance(node, ast.Import) and node.names[0].name.partition(".")[0] in sys.stdlib_module_names
        for alias in node.names
    }
    state_names = {
        alias.asname or alias.name
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module == "sys"
        for alias in node.names
        if alias.name in _IMPORT_STATE
    }

    def is_import_state(node: ast.expr) -> bool:
        match node:
            case ast.Attribute(ast.Name(owner), attribute):
                return aliases.get(owner, owner) == "sys" and attribute in _IMPORT_STATE
        return isinstance(node, ast.Name) and node.id in state_names

    def is_hazard(node: ast.AST) -> bool:
        match node:
            case ast.Call(ast.Attribute(owner, method)) if method in _MUTATING_METHODS:
                return is_import_state(owner)
            case ast.Call(function):
                name = _get_identifier(function) or ""
                return aliases.get(name, name) in _HAZARD_FUNCTIONS
            case ast.Subscript(owner, _, ast.Store() | ast.Del()) | ast.AugAssign(owner) if is_import_state(owner):
                return True
            case ast.Assign(_, value):  # an alias, through which it may be changed
                return is_import_state(value)
            case ast.Attribute(ast.Name(owner), _, ast.Store() | ast.Del()):  # a patch of a standard module
                return owner in modules
        return False

    return sorted({node.lineno for node in nodes if isinstance(node, ast.expr | ast.stmt) and is_hazard(node)})


def _get_identifier(node: ast.AST) -> str | None:
    match node:
        case ast.Name(identifier) | ast.Attribute(_, identifier) | ast.alias(identifier):
            return identifier
    return None


class _AssignmentFinder:
    """A finder of the statements among a file's AST nodes that change environment variables."""

    def __init__(self, nodes: list[ast.AST]) -> None:
        self._nodes = nodes
        self._aliases: dict[str, str] = {}
        # Every value bound to each name anywhere in the file. None denotes an unknown value.
        self._values: dict[str, list[ast.expr | None]] = defaultdict(list)
        values_by_target: dict[ast.AST, list[ast.expr]] = {}
        for node in self._nodes:  # parents come first
            match node:
                case ast.alias(name, str(alias)):
                    self._aliases[alias] = name
                case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    values_by_target[target] = [value]
                    if isinstance(target, ast.Name) and self._is_environ(value):
                        self._aliases[target.id] = "environ"
                case ast.For(target, ast.Tuple(items) | ast.List(items)):
                    values_by_target[target] = items
                case ast.Name(name, ast.Store()) | ast.arg(name):
                    self._values[name] += values_by_target.get(node, [None])

    def iterate_changes(self) -> Iterator[tuple[int, str]]:
        for node in self._nodes:
            if isinstance(node, ast.expr | ast.stmt):
                yield from ((node.lineno, pattern) for pattern in self._get_changed_patterns(node))

    def _get_changed_patterns(self, node: ast.AST) -> list[str]:
        match node:
            case ast.Subscript(owner, key, ast.Store() | ast.Del()) if self._is_environ(owner):
                return self._get_name_patterns(key)
            case ast.AugAssign(owner, ast.BitOr(), value) if self._is_environ(owner):
                return self._get_key_patterns(value)
            case ast.Call(ast.Attribute(owner, method), arguments, keywords) if self._is_environ(owner):
                if method == "update":
                    return self._get_updated_patterns(arguments, keywords)
                if method in ("setdefault", "pop", "__setitem__", "__delitem__", "clear", "popitem"):
                    return self._get_name_patterns(arguments[0] if arguments else None)
            case ast.Call(function, [key, *_]) if self._resolve_identifier(function) in ("putenv", "unsetenv"):
                return self._get_name_patterns(key)
            case ast.Call(function) if self._resolve_identifier(function) in ("load_dotenv", "read_env", "read_dotenv"):
                return [_WILDCARD]
            case ast.Call(ast.Attribute(_, "dict"), [owner, *rest], keywords) if self._is_environ(owner):
                return self._get_updated_patterns(rest, keywords)
        return []

    def _get_updated_patterns(self, mappings: list[ast.expr], keywords: list[ast.keyword]) -> list[str]:
        patterns = [key for mapping in mappings for key in self._get_key_patterns(mapping)]
        return patterns + [keyword.arg or _WILDCARD for keyword in keywords]

    def _resolve_identifier(self, node: ast.expr) -> str | None:
        return self._aliases.get(node.id, node.id) if isinstance(node, ast.Name) else getattr(node, "attr", None)

    def _is_environ(self, node: ast.expr) -> bool:
        return self._resolve_identifier(node) in ("environ", "environb")

    def _get_key_patterns(self, node: ast.expr) -> list[str]:
        if not isinstance(node, ast.Dict):
            return [_WILDCARD]
        return [name for key in node.keys for name in self._get_name_patterns(key)]

    def _get_name_patterns(self, node: ast.expr | None, *, resolve_names: bool = True) -> list[str]:
        match node:
            case ast.Constant(str(name)):
                return [name]
            case ast.JoinedStr([ast.Constant(str(prefix)), *_]) | ast.BinOp(ast.Constant(str(prefix)), ast.Add()):
                return [prefix + _WILDCARD]
            case ast.Name(name) if resolve_names and name in self._values:
                values = self._values[name]
                return [pattern for value in values for pattern in self._get_name_patterns(value, resolve_names=False)]
        return [_WILDCARD]
