"""The description of the environment in which an inline task runs."""

from collections.abc import Callable
from typing import NamedTuple

OutputHandler = Callable[[str], object]
"""A function that receives each line of a build's progress."""


class EnvironmentSpec(NamedTuple):
    """A task's environment options, after templates are rendered. At most one of `python` and `project` is set."""

    requirements: tuple[str, ...] = ()
    """The lines of a requirements file."""
    python_version: str | None = None
    python: str | None = None
    """The interpreter of an existing environment, which is never modified."""
    project: str | None = None
    """The absolute path of a uv project."""
    system_site_packages: bool = True
    install_options: tuple[str, ...] = ()
    index_urls: tuple[str, ...] | None = None
    """The indexes, which may contain credentials. None selects uv's own settings."""
    install_method: str = "auto"
    """The value of `[standard] venv_install_method`, which selects whether the settings of uv or pip apply."""
    cache_directory: str | None = None
    """The value of `venv_cache_path`. A resolution that is stored there does not expire."""
    cache_key: str = ""
    """A value whose change discards the resolution in `cache_directory`."""
    lock_directory: str | None = None
    """The directory in which `dagwire lock` writes this environment's lock file."""
    declared_indexes: tuple[str, ...] = ()
    """The unrendered `index_urls` and the connection ids, which identify the indexes in a lock file's name."""
    uses_local_indexes: bool = True
    """Whether the local directories in pip's `find-links` and `extra-index-url` settings apply."""


class Interpreter(NamedTuple):
    executable: str
    """The real path of the interpreter, outside any virtual environment."""
    version: tuple[int, int, int]
    identity: str
    """A hash of the interpreter's path, build and platform, for cache keys."""
    extension_suffix: str
    import_paths: tuple[str, ...]
    """The `sys.path` of the program that `inspect_interpreter` ran, without PYTHONPATH."""
    standard_library: str
