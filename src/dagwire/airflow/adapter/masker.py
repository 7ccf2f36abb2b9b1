"""Registration of secrets in Airflow's masker, without its recompilation of all patterns for each new one.

Invariants:
- Airflow's own `add_mask` decides which patterns a secret has.
- `patterns` of the masker is always complete, so Airflow's own `add_mask` may run again at any time.
- A pattern is applied as soon as `add_mask` returns, in every thread.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any

from airflow.sdk._shared.secrets_masker import _secrets_masker


@contextmanager
def register_secrets_incrementally() -> Iterator[None]:
    """Make the cost of `mask_secret` in this process independent of the number of registered secrets."""
    masker = _secrets_masker()
    is_nested = "add_mask" in vars(masker)
    vars(masker).setdefault("add_mask", partial(_add_mask, masker))
    try:
        yield
    finally:
        if not is_nested:
            vars(masker).pop("add_mask", None)


def _add_mask(masker: Any, secret: Any, name: str | None = None) -> None:
    """Add the patterns of `secret` to `masker`. Airflow derives them on an empty copy, which compiles only those."""
    empty_masker = copy(masker)
    empty_masker.patterns = set()
    type(masker).add_mask(empty_masker, secret, name)
    masker.patterns.update(empty_masker.patterns)
    if masker.patterns and not isinstance(masker.replacer, _SubstringReplacer):
        masker.replacer = _SubstringReplacer(masker.patterns)


class _SubstringReplacer:
    """A substitute for the compiled alternation of `patterns`, a set that may grow."""

    def __init__(self, patterns: set[str]) -> None:
        self.patterns = patterns
        self.literals: dict[str, str] = {}

    def sub(self, replacement: str, text: str) -> str:
        """Replace each match in `text` with `replacement`. Only the patterns that occur in `text` are compiled."""
        literals = self.literals
        if len(literals) != len(self.patterns):
            new_literals = {pattern: _get_required_substring(pattern) for pattern in self.patterns.difference(literals)}
            literals = self.literals = literals | new_literals
        if not (matching_patterns := [pattern for pattern, literal in literals.items() if literal in text]):
            return text
        # An alternation takes its first match, so a secret must precede its own prefixes.
        return re.sub("|".join(sorted(matching_patterns, key=len, reverse=True)), replacement, text)


def _get_required_substring(pattern: str) -> str:
    """Return the substring that each match of `pattern` contains, which is empty unless `pattern` is a literal."""
    literal = re.sub(r"(?s)\\(.)", r"\1", pattern)
    return literal if re.escape(literal) == pattern else ""
