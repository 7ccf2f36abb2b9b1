"""Validation of `[tool.dagwire] preload`, and the list of environment variables that the project sets."""

from collections.abc import Iterable, Mapping
from importlib.machinery import PathFinder
from pathlib import Path

from dagwire.pack.errors import PackError

# The config must fit in the bundle's head together with the launcher.
_MAX_ASSIGNMENTS_LENGTH = 1000


def validate_module_names(names: Iterable[str], packages: Path, project_directories: Iterable[Path]) -> None:
    search_path = list(map(str, project_directories))
    for name in names:
        if not all(part.isidentifier() for part in name.split(".")):
            raise PackError(f"preload lists {name!r}; write the name that you import, as sklearn for scikit-learn")
        package = name.partition(".")[0]
        project_spec = PathFinder.find_spec(package, search_path)
        dependency_spec = PathFinder.find_spec(package, [str(packages)])
        if project_spec and (project_spec.origin or not dependency_spec):
            raise PackError(f"preload lists {name}, the project's own module, which each task imports; take it out")
        module_path = packages.joinpath(*name.split("."))
        if not dependency_spec or not (module_path.is_dir() or any(module_path.parent.glob(f"{module_path.name}.*"))):
            raise PackError(
                f"preload lists {name}, which none of the bundle's dependencies provides; "
                "add the dependency, or write the name that you import"
            )


def list_assignments(by_project: Mapping[str, str], by_packages: Mapping[str, str]) -> list[list[str]]:
    """Return each variable pattern with its source location and the dependency that sets it, if any."""
    assignments = [[pattern, source_location, ""] for pattern, source_location in by_project.items()]
    assignments += [[name, package, package] for name, package in sorted(by_packages.items())]
    return assignments if len(ascii(assignments)) <= _MAX_ASSIGNMENTS_LENGTH else [["*", assignments[0][1], ""]]
