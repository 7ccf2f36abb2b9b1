"""`make reference`: generate the option and field tables of docs/reference.md from the source code.

A description is the `#:` comment above a field or a parameter, so descriptions cost nothing at run time. The source is
parsed, not imported, because the operator's module requires Airflow.
"""

import ast
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from dagwire.authoring import config
from dagwire.settings import Settings
from harness.airflow import ROOT

PAGE = ROOT / "docs/reference.md"
_SOURCES = ("authoring/*.py", "authoring/kinds/*.py", "airflow/operator.py", "values/connection.py")
# Each table's marker names the classes whose fields, and the methods whose keyword parameters, the table lists.
_TABLE = re.compile(r"(<!-- make reference: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)


class ClassSource(NamedTuple):
    node: ast.ClassDef
    lines: list[str]

    @property
    def fields(self) -> dict[str, ast.AnnAssign]:
        return {ast.unparse(node.target): node for node in self.node.body if isinstance(node, ast.AnnAssign)}

    def format_row(self, name: str, declaration: ast.AnnAssign | ast.arg, default: str) -> str:
        _, marker, description = self.lines[declaration.lineno - 2].partition("#: ")
        if not marker or declaration.annotation is None:
            raise ValueError(f"{self.node.name} needs a type for {name}, and a `#:` comment on the line above it")
        cells = f"`{name}`", _format_type(declaration.annotation), default, description.removesuffix(".")
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


@cache
def _parse_classes() -> dict[str, ClassSource]:
    texts = [path.read_text() for pattern in _SOURCES for path in sorted((ROOT / "src/dagwire").glob(pattern))]
    return {
        node.name: ClassSource(node, text.splitlines())
        for text in texts
        for node in ast.parse(text).body
        if isinstance(node, ast.ClassDef)
    }


def _format_code(node: ast.expr) -> str:
    return "`" + ast.unparse(node).replace("'", '"') + "`"


def _format_type(annotation: ast.expr) -> str:
    return re.sub(r"Annotated\[(\w+), \d+\]", r"\1", _format_code(annotation)).replace("SharedArgs", "DefaultArgs")


def _format_default(value: ast.expr | None) -> str:
    if value is None:
        return "Required"
    if setting_match := re.match(r"\w+\(lambda \w+: \w+\.(\w+)", ast.unparse(value)):
        setting = getattr(Settings, setting_match[1])
        return f"Airflow's `{setting}`, else `{setting._default}`"
    if isinstance(value, ast.Name):
        return _format_code(ast.Constant(getattr(config, value.id)))
    return _format_code(value)


def _generate_rows(qualified_name: str) -> Iterator[str]:
    name, _, method = qualified_name.partition(".")
    owner = _parse_classes()[name]
    if method:
        (arguments,) = (
            node.args for node in owner.node.body if isinstance(node, ast.FunctionDef) and node.name == method
        )
        for parameter, value in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
            yield owner.format_row(parameter.arg, parameter, _format_default(value))
        return
    # A TypedDict has no defaults: those of SensorOptions are in SensorConfig.
    config_class = _parse_classes().get(name.replace("Options", "Config"))
    defaults = config_class.fields if config_class else {}
    for field, declaration in owner.fields.items():
        default = _format_default(defaults[field].value) if field in defaults else "`None`"
        is_unset = default == "`None`" and "None" not in _format_type(declaration.annotation)
        yield owner.format_row(field, declaration, "Not set" if is_unset or field not in defaults else default)


def _render_table(match: re.Match[str]) -> str:
    rows = [row for qualified_name in match[2].split() for row in _generate_rows(qualified_name)]
    return "\n".join([match[1], "| Name | Type | Default | Meaning |", "|---|---|---|---|", *rows, "", match[3]])


def render_page() -> str:
    return _TABLE.sub(_render_table, PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(render_page())
