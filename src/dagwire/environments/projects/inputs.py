"""The inputs of a uv project's installation, read at the start of each task with neither uv nor the packer.

Invariants:
- `ProjectInputs.digest` covers every file that determines an installed file, except `external_files`, and no
  checkout's path. Two checkouts with the same digest therefore share one installation.
- The modules of an editable package are imported from the checkout, so the digest does not cover them. A package whose
  build compiles, generates or copies files is not installed as editable, and the digest covers its whole directory.
"""

import hashlib
import os
import re
import tomllib
from collections.abc import Iterator
from glob import glob
from typing import Any, NamedTuple

from dagwire.environments.records import compute_path_digest
from dagwire.errors import DagwireError

DEPENDENCIES_DIGEST_FILE = "dependencies-digest"
"""The file in the entry of a project's own packages that identifies the virtual environment for them."""
# uv writes these lines in a fixed format. Parsing a whole lock as TOML would take longer than a short task.
_LOCAL_SOURCE = re.compile(rb"^source = \{ (editable|directory|virtual) = (.+) \}\r?$", re.MULTILINE)
_LOCAL_REGISTRY = re.compile(rb'^source = \{ registry = ("[^:\n]+") \}\r?\n((?:[^\r\n].*\n)*)', re.MULTILINE)
_FILE_PATH = re.compile(rb'\{ path = ("[^"\n]*")')
_REQUIRES_PYTHON = re.compile(rb'^requires-python = "(.*)"', re.MULTILINE)
_METADATA_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "hatch.toml", "uv.toml")
_PURE_BACKENDS = ("flit_core", "hatchling", "pdm", "poetry", "setuptools", "uv_build")
_SETUPTOOLS_BUILD_STEP = re.compile(
    rb"\b(ext_modules|cffi_modules|rust_extensions|cmdclass|data_files)\b|(?<![\w.])scripts\s*="
)
_BUILD_STEP_KEYS = {
    "hatch": {"force-include", "hooks", "shared-data", "shared-scripts"},
    "setuptools": {"cmdclass", "data-files", "ext-modules", "script-files"},
    "pdm": {"custom-hook", "run-setuptools", "wheel-data"},
    "poetry": {"build"},
    "uv": {"data"},
}
_SCM_PLUGIN = re.compile(r"scm|vcs|version(ing|eer|ingit)", re.IGNORECASE)
_PARENT_PATH = re.compile(rb"""["'](\.\./[^"'\n]*)["']""")
_ARTIFACT_DIRECTORY = re.compile(r"(.*/)?(\.git|__pycache__|node_modules|.*\.egg-info|build/(lib|temp|bdist)(\..*)?)")


class LocalPackage(NamedTuple):
    directory: str
    is_editable: bool
    """Whether the package's modules are imported from `directory`. Otherwise they are installed from a wheel."""
    is_virtual: bool
    """Whether uv installs only the package's dependencies."""
    git_root: str | None
    """The Git working tree from which the build derives the version, if it does."""


class ProjectInputs(NamedTuple):
    directory: str
    lock_path: str
    packages: list[LocalPackage]
    python_request: str | None
    """The content of .python-version, or else the lock's `requires-python`."""
    digest: str
    external_files: list[str]
    """The files from an absolute `find-links` directory. `digest` omits them, since a synced worker may lack them."""


def read_project_inputs(directory: str) -> ProjectInputs:
    """Return the inputs of the project in `directory`. Raises DagwireError if it has no pyproject.toml or lock."""
    directory = os.path.realpath(directory)
    if not os.path.isfile(f"{directory}/pyproject.toml"):
        raise DagwireError(f"project= must name the directory of a uv project, and {directory} has no pyproject.toml")
    root, lock, sources = _find_lock(directory)
    patterns = _get_table(read_pyproject(root), "tool", "uv", "workspace").get("members", ())
    members = sorted(path for pattern in patterns for path in glob(f"{pattern}/pyproject.toml", root_dir=root))
    digest = hashlib.sha256(lock + ascii((os.path.relpath(directory, root), members)).encode())
    files = list(_iterate_local_distributions(lock))
    digest.update(ascii([compute_path_digest(f"{root}/{path}") for path in files if not os.path.isabs(path)]).encode())
    packages = []
    for path, kind in ({root: "virtual"} | sources).items():
        package, values = _inspect_package(path, kind)
        packages.append(package)
        digest.update(ascii((os.path.relpath(path, root), values)).encode())
    python_request, external_files = _read_python_request(directory, root, lock), [*filter(os.path.isabs, files)]
    return ProjectInputs(directory, f"{root}/uv.lock", packages, python_request, digest.hexdigest(), external_files)


def iterate_source_files(directory: str) -> Iterator[str]:
    """Yield the relative path of each file in `directory`, except in virtual environments, caches and build output."""
    for path, subdirectories, names in os.walk(directory, followlinks=True):
        prefix = "" if path == directory else os.path.relpath(path, directory) + "/"
        if prefix and ("pyvenv.cfg" in names or "CACHEDIR.TAG" in names):
            subdirectories.clear()
            continue
        real_path = os.path.realpath(path) + "/"
        subdirectories[:] = [
            name
            for name in sorted(subdirectories)
            if not _ARTIFACT_DIRECTORY.fullmatch(prefix + name)
            and not real_path.startswith(os.path.realpath(f"{path}/{name}") + "/")  # a link to an ancestor
        ]
        yield from (prefix + name for name in sorted(names) if name != ".git" and os.path.isfile(f"{path}/{name}"))


def iterate_ancestors(directory: str) -> Iterator[str]:
    """Yield `directory` and each of its parents, except the file system's root."""
    while (parent := os.path.dirname(directory)) != directory:
        yield directory
        directory = parent


def read_pyproject(directory: str) -> dict[str, Any]:
    try:
        return tomllib.loads(_read_file(f"{directory}/pyproject.toml").decode("utf-8-sig"))
    except ValueError as error:
        raise DagwireError(f"{directory}/pyproject.toml is not valid TOML in UTF-8: {error}") from None


def _find_lock(directory: str) -> tuple[str, bytes, dict[str, str]]:
    """Return the directory and the content of the lock of `directory`, and the kind of each local source by path."""
    for root in (*list(iterate_ancestors(directory))[1:], directory):
        lock = _read_file(f"{root}/uv.lock")
        if lock and (root == directory or _get_table(read_pyproject(root), "tool", "uv", "workspace")):
            sources = {
                os.path.normpath(os.path.join(root, tomllib.loads(f"path = {path.decode()}")["path"])): kind.decode()
                for kind, path in _LOCAL_SOURCE.findall(lock)
            }
            members = tomllib.loads(lock.partition(b"[[package]]")[0].decode("utf-8-sig")) if root != directory else {}
            name = re.sub(r"[-_.]+", "-", _get_table(read_pyproject(directory), "project").get("name", "")).lower()
            if root == directory or (
                directory in sources and name in _get_table(members, "manifest").get("members", ())
            ):
                return root, lock, sources
    raise DagwireError(
        f"the project {directory} has no uv.lock, and is in no workspace's uv.lock. Run `uv lock` in that directory, "
        "and deploy the lock with the project"
    )


def _iterate_local_distributions(lock: bytes) -> Iterator[str]:
    """Yield the path of each file that `lock` takes from a `find-links` directory, absolute or relative to the lock.

    The lock has no hash for such a file, so it does not change when the file is rebuilt.
    """
    for registry, fields in _LOCAL_REGISTRY.findall(lock):
        for name in _FILE_PATH.findall(fields):
            yield os.path.join(*tomllib.loads(f"parts = [{registry.decode()}, {name.decode()}]")["parts"])


def _read_python_request(directory: str, root: str, lock: bytes) -> str | None:
    for ancestor in iterate_ancestors(directory):
        for line in _read_file(f"{ancestor}/.python-version").decode("utf-8-sig").splitlines():
            if line.strip() and not line.lstrip().startswith("#"):
                return line.strip()
        if ancestor == root:
            break
    match = _REQUIRES_PYTHON.search(lock)
    return f">=3.11, {match[1].decode()}" if match else None  # dagwire's runtime needs 3.11


def _inspect_package(directory: str, kind: str) -> tuple[LocalPackage, list[object]]:
    """Return the package in `directory`, whose source in the lock is of `kind`, and the values that its build reads."""
    files = {name: _read_file(f"{directory}/{name}") for name in _METADATA_FILES}
    values: list[object] = [files, os.path.isdir(f"{directory}/src")]
    if kind == "virtual":
        return LocalPackage(directory, False, True, None), values
    pyproject = read_pyproject(directory)
    backend = _get_table(pyproject, "build-system").get("build-backend", "setuptools").partition(".")[0]
    is_editable = kind == "editable" and not _has_build_step(directory, backend, pyproject, files)
    git_root = None
    if "project" not in pyproject or pyproject["project"].get("dynamic"):
        values += _read_dynamic_metadata(directory, pyproject)
        plugins = _get_table(pyproject, "build-system").get("requires"), _get_table(pyproject, "tool", "pdm", "version")
        if _SCM_PLUGIN.search(str(plugins)):
            git_root = next((path for path in iterate_ancestors(directory) if os.path.exists(f"{path}/.git")), None)
            values.append(git_root and _read_git_head(git_root))
    if not is_editable:
        texts = b"\n".join([*files.values(), *(_read_file(f"{directory}/{name}") for name in ("Cargo.toml",))])
        outside_paths = sorted({os.fsdecode(path) for path in _PARENT_PATH.findall(texts) if path.strip(b"./")})
        values += (_hash_tree(os.path.normpath(f"{directory}/{path}")) for path in (".", *outside_paths))
    elif backend == "setuptools":  # its editable finder lists the top-level packages
        values.append(sorted(glob("*/__init__.py", root_dir=directory)))
    return LocalPackage(directory, is_editable, False, git_root), values


def _has_build_step(directory: str, backend: str, pyproject: dict[str, Any], files: dict[str, bytes]) -> bool:
    """Return whether an editable installation could contain a file that is derived from the package's sources."""
    tools = _get_table(pyproject, "tool")
    if files["hatch.toml"]:
        tools = tools | {"hatch": [tools.get("hatch"), tomllib.loads(files["hatch.toml"].decode("utf-8-sig"))]}
    return bool(
        backend not in _PURE_BACKENDS
        or _SETUPTOOLS_BUILD_STEP.search(files["setup.py"] + files["setup.cfg"])
        or "setuptools-rust" in tools
        or os.path.exists(f"{directory}/pdm_build.py")
        or any(
            key in keys and not (key == "hooks" and set(value) <= {"vcs", "version"})
            for tool, keys in _BUILD_STEP_KEYS.items()
            for key, value in _iterate_items(tools.get(tool))
        )
    )


def _read_dynamic_metadata(directory: str, pyproject: dict[str, Any]) -> list[object]:
    """Return the content of the files that may hold dynamic metadata. Of a module, only its version lines count."""
    tables = [_get_table(pyproject, "tool", *keys) for keys in (("hatch", "version"), ("pdm", "version"))]
    tables += [_get_table(pyproject, "tool", "setuptools", "dynamic"), _get_table(pyproject, "tool", "flit", "module")]
    project_name = _get_table(pyproject, "project").get("name", "").replace("-", "_")
    paths = ["VERSION", "version.txt", "requirements.txt"]
    modules = [project_name or "*"]
    for key, value in _iterate_items(tables):
        if key in ("path", "file"):
            paths += [value] if isinstance(value, str) else value
        elif key in ("attr", "name"):
            modules.append((value.rpartition(".")[0] if key == "attr" else value).replace(".", "/"))
    suffixes = (".py", "/__init__.py", "/__about__.py", "/_version.py", "/version.py")
    patterns = (f"{prefix}{module}{suffix}" for prefix in ("", "src/") for module in modules for suffix in suffixes)
    paths += (path for pattern in patterns for path in sorted(glob(pattern, root_dir=directory)))
    contents = ((path, _read_file(f"{directory}/{path}")) for path in paths)
    return [
        re.findall(rb"(?im)^[\w.]*version\w*\b[^=\n]*=.*", content) if path.endswith(".py") else content
        for path, content in contents
    ]


def _read_git_head(root: str) -> list[bytes]:
    """Return values that change with the commit that is checked out in `root`."""
    pointer = _read_file(f"{root}/.git").removeprefix(b"gitdir:").strip()
    git_directory = os.path.join(root, os.fsdecode(pointer) or ".git")
    common_directory = os.path.join(git_directory, os.fsdecode(_read_file(f"{git_directory}/commondir").strip()))
    head = _read_file(f"{git_directory}/HEAD").strip()
    reference = os.fsdecode(head.removeprefix(b"ref: "))
    return [head, _read_file(f"{common_directory}/{reference}"), _read_file(f"{common_directory}/packed-refs")]


def _hash_tree(path: str) -> str:
    """Return the hash of the file `path`, or of the names and the content of the source files under it."""
    digest = hashlib.sha256(_read_file(path))
    for name in iterate_source_files(path):
        with open(f"{path}/{name}", "rb") as file:
            digest.update(os.fsencode(name) + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _iterate_items(data: object) -> Iterator[tuple[str, Any]]:
    """Yield each key and value of the TOML value `data`, at any depth."""
    if isinstance(data, dict):
        yield from data.items()
    for child in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from _iterate_items(child)


def _get_table(document: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def _read_file(path: str) -> bytes:
    """Return the content of `path`, or no bytes if it is not a file."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return b""
