"""The uv settings of a project, including those that `uv sync` reads and `uv pip install` does not."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

_PATH_KEYS = ("url", "index-url", "extra-index-url", "find-links", "cache-dir", "path")


def resolve_paths(settings: Any, directory: Path, key: str = "") -> Any:
    """Return a copy of `settings` in which each path that is relative to `directory` is absolute."""
    if isinstance(settings, dict):
        return {name: resolve_paths(value, directory, name) for name, value in settings.items()}
    if isinstance(settings, list):
        return [resolve_paths(value, directory, key) for value in settings]
    is_path = key in _PATH_KEYS and isinstance(settings, str) and "://" not in settings
    return str(directory / settings) if is_path else settings


def merge_settings(primary: dict[str, Any], secondary: dict[str, Any]) -> dict[str, Any]:
    """Combine two tables as uv does: arrays are concatenated, and otherwise `primary` takes precedence."""
    merged = secondary | primary
    for key in primary.keys() & secondary.keys():
        if isinstance(primary[key], list) and isinstance(secondary[key], list):
            merged[key] = primary[key] + secondary[key]
        elif isinstance(primary[key], dict) and isinstance(secondary[key], dict):
            merged[key] = merge_settings(primary[key], secondary[key])
    return merged


def add_explicit_indexes(settings: dict[str, Any], indexes: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Return `settings` with `indexes` added, as explicit indexes, so that uv only reads their credentials."""
    for index in indexes:
        existing_indexes = settings.get("index", [])
        identities = [(existing.get("url"), existing.get("name")) for existing in existing_indexes]
        if (index.get("url"), index.get("name")) not in identities:
            settings = settings | {"index": [*existing_indexes, index | {"explicit": True, "default": False}]}
    return settings
