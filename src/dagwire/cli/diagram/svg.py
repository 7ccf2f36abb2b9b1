import html
from collections.abc import Iterator
from itertools import pairwise

from dagwire.cli.diagram.layout import lay_out_diagram
from dagwire.cli.diagram.model import Arrow, Box, Diagram

_STYLE = (
    "text{font:13px ui-monospace,Menlo,Consolas,monospace;fill:#1c2430}.note{font-size:11px;fill:#5b6675}"
    ".title{font-weight:bold}.label{font-size:12px;text-anchor:end;paint-order:stroke;stroke:#fff;stroke-width:4}"
    ".task{fill:#fff;stroke:#56637a}.group{fill:#6495ed;fill-opacity:.12;stroke:#6495ed}"
    ".arrow{fill:none;stroke:#7b8698;stroke-width:1.4;marker-end:url(#tip)}"
)
_ARROWHEAD = (
    '<marker id="tip" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto">'
    '<path d="M0 0L8 4L0 8z" fill="#7b8698"/></marker>'
)


def render_svg(diagram: Diagram) -> str:
    lay_out_diagram(diagram)
    root = diagram.root
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{root.width:.0f}" height="{root.height:.0f}">',
        f'<style>{_STYLE}</style><defs>{_ARROWHEAD}</defs><rect width="100%" height="100%" fill="#fff"/>',
        _render_text(16, 22, "title", root.title),
        *(part for arrow in diagram.arrows for part in _render_arrow(arrow)),
        *_render_boxes(root),
    ]
    return "\n".join([*parts, "</svg>", ""])


def render_html(diagram: Diagram) -> str:
    title = html.escape(diagram.root.title)
    return f'<!doctype html>\n<meta charset="utf-8">\n<title>{title}</title>\n{render_svg(diagram)}'


def _render_boxes(group: Box) -> Iterator[str]:
    for box in group.members or ():
        x, y = _get_absolute_position(box)
        css_class = "task" if box.members is None else "group"
        size = f'width="{box.width:.0f}" height="{box.height:.0f}"'
        yield f'<rect class="{css_class}" x="{x:.0f}" y="{y:.0f}" {size} rx="6"/>'
        if box.members is not None:
            yield _render_text(x + 16, y + 21, "title", f"{box.title} ({box.note})" if box.note else box.title)
            yield from _render_boxes(box)
        elif box.note:
            yield _render_text(x + 16, y + 19, "name", box.title) + _render_text(x + 16, y + 34, "note", box.note)
        else:
            yield _render_text(x + 16, y + 27, "name", box.title)


def _render_arrow(arrow: Arrow) -> Iterator[str]:
    def get_anchor_point(box: Box, x_fraction: int) -> tuple[float, float]:
        x, y = _get_absolute_position(box)
        return x + x_fraction * box.width, y + box.height / 2

    points = [
        get_anchor_point(arrow.start, 1),
        *sorted(get_anchor_point(box, x_fraction) for box in arrow.waypoints for x_fraction in (0, 1)),
        get_anchor_point(arrow.end, 0),
    ]
    path = "M{:.0f} {:.0f}".format(*points[0])
    for (x, y), (to_x, to_y) in pairwise(points):
        bend = min((to_x - x) / 2, 28)  # an early bend leaves a horizontal segment for the label
        path += f"C{x + bend:.0f} {y:.0f} {x + bend / 2:.0f} {to_y:.0f} {x + 2 * bend:.0f} {to_y:.0f}H{to_x:.0f}"
    yield f'<path class="arrow" d="{path}"/>'
    if arrow.label:
        yield _render_text(points[-1][0] - 12, points[-1][1] - 6, "label", arrow.label)


def _get_absolute_position(box: Box) -> tuple[float, float]:
    ancestors = box.get_path_from_root()
    return sum(ancestor.x for ancestor in ancestors), sum(ancestor.y for ancestor in ancestors)


def _render_text(x: float, y: float, css_class: str, text: str) -> str:
    printable_text = "".join(character if character.isprintable() else " " for character in text)
    return f'<text class="{css_class}" x="{x:.0f}" y="{y:.0f}">{html.escape(printable_text)}</text>'
