"""Source files that benchmarks generate from dags/templates/."""

import re

from benchmarks.live import DAGS


def render_template(name: str, **fragments: object) -> str:
    """Return the template `name`, with each upper-cased key of `fragments` replaced by its value as source text.

    A template imports those names from `placeholders` only for the linter, so that line is removed.
    """
    source = re.sub(r"from placeholders import .*\n", "", (DAGS / f"templates/{name}.py").read_text())
    return re.sub(r"\b[A-Z_]+\b", lambda match: str(fragments.get(match[0].lower(), match[0])), source)
