import re
from collections.abc import Iterator

from dagwire.cli.diagram.model import Box, Diagram


def render_flowchart(diagram: Diagram) -> str:
    arrows = (
        f"  {arrow.start.key} -->{f'|{_quote_label(arrow.label)}|' if arrow.label else ''} {arrow.end.key}"
        for arrow in diagram.arrows
    )
    return "\n".join(["flowchart LR", *_render_members(diagram.root, "  "), *arrows, ""])


def _render_members(group: Box, indent: str) -> Iterator[str]:
    for box in group.members or ():
        text = _quote_label(f"{box.title} ({box.note})" if box.note else box.title)
        if box.members is None:
            yield f"{indent}{box.key}[{text}]"
        else:
            yield from (f"{indent}subgraph {box.key}[{text}]", *_render_members(box, indent + "  "), f"{indent}end")


def _quote_label(text: str) -> str:
    """Quote `text`, replacing each character that is special in Mermaid, Markdown or HTML with an entity code."""
    return '"' + re.sub(r"[^\w .,()?!/+=-]", lambda match: f"#{ord(match[0])};", text) + '"'
