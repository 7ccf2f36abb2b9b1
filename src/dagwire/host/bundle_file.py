"""One build of a packed bundle, held open so that replacing its path does not change what is verified or run."""

import hashlib
import json
import os
import sys
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dagwire.bundle_format import (
    HEAD_SIZE,
    PRELOAD_VARIABLE,
    diagnose_file,
    get_server_identity,
    parse_dag_ids,
    read_head,
    read_manifest,
    read_trailer,
)
from dagwire.errors import DagError
from dagwire.host.preload_table import PART_NAME, PreloadTable, TaskReference
from dagwire.host.spawn import LaunchSpec, ServerSpec

# The shell variable that tells start.sh which descriptor to read in place of its path.
_DESCRIPTOR_VARIABLE = "_dw_descriptor"
_DESCRIPTOR_DIRECTORY = "/proc/self/fd"
_MAX_VERIFIED_FILES = 256
_verified_files: set[tuple[object, ...]] = set()


class BundleFile:
    def __init__(self, path: str) -> None:
        """Open `path` and read its metadata, without verifying it. Raise DagError unless it is a dagwire bundle."""
        self.path = path
        try:
            self._file = open(path, "rb", buffering=0)  # noqa: SIM115 - closed when this object is collected
            weakref.finalize(self, self._file.close)
            trailer = read_trailer(self._file)
            self.config: dict[str, Any]
            self.config, self._parts_offset = read_head(self._file)
        except OSError as error:
            raise DagError(
                f"the bundle {path} cannot be opened ({error.strerror}). Pack it: dagwire pack SCRIPT -o {path}"
            ) from None
        except ValueError:
            trailer = None
        if trailer is None:
            cause = diagnose_file(self._file) or "is not a bundle. Name the file that `dagwire pack` wrote"
            raise DagError(f"{path} {cause}")
        self.manifest, self.checksum = trailer[0], trailer[1].hex()

    @property
    def supports_host_protocol(self) -> bool:
        """Whether the bundle's runtime reads the fields that dagwire's hosts add to the first frame."""
        return "hosting" in self.config

    @property
    def supports_exact_values(self) -> bool:
        """Whether the bundle's runtime decodes arguments in the exact form."""
        return bool(self.config.get("hosting", 0) >= 2)

    @property
    def supports_fork_server(self) -> bool:
        """Whether the bundle's runtime can run as a detached fork server."""
        return bool(self.config.get("hosting", 0) >= 3)

    @property
    def python_variable(self) -> str:
        return f"DAGWIRE_PYTHON_{self.config['version'].replace('.', '_')}"

    @property
    def schema_version(self) -> str:
        return str(json.loads(self.manifest)["sdk"]["supervisor_schema_version"])

    def verify_checksums(self) -> None:
        """Raise DagError if a checksum is wrong. A file is hashed again only after it has changed."""
        status = os.fstat(self._file.fileno())
        key = self.checksum, status.st_dev, status.st_ino, status.st_ctime_ns
        if key not in _verified_files:
            if corruption := diagnose_file(self._file):
                raise DagError(f"{self.path} {corruption}")
            if len(_verified_files) >= _MAX_VERIFIED_FILES:
                _verified_files.clear()
            _verified_files.add(key)

    def read_part(self, name: str) -> bytes:
        """Return the part `name`, or no bytes if the bundle has none. Raise DagError if its checksum is wrong."""
        if name not in self.config.get("parts", ()):
            return b""
        offset, size, checksum = self.config["parts"][name]
        content = os.pread(self._file.fileno(), size, self._parts_offset + offset)
        if hashlib.sha256(content).hexdigest() != checksum:
            self.verify_checksums()  # raises with a specific cause, such as converted line endings
            raise DagError(f"{self.path} is damaged: the checksum of its {name} part is wrong. Pack or copy it again")
        return content

    def build_launch_spec(
        self, environment: Mapping[str, str], task: TaskReference | None = None, preload: Sequence[str] | None = None
    ) -> LaunchSpec:
        """Return a LaunchSpec that uses `sys.executable` if it is compatible and `environment` names no interpreter.

        The PATH of a service or of sudo often lacks the interpreter. `task` selects the modules that `pack` chose to
        preload. `preload`, unless it is None, replaces both those and the bundle's own `preload` setting.
        """
        version, variable = self.config["version"], self.python_variable
        min_patch = self.config.get("least_patch", 0)
        is_compatible = version == "{}.{}".format(*sys.version_info) and sys.version_info[2] >= min_patch
        if is_compatible and not (environment.get(variable) or environment.get("DAGWIRE_PYTHON")):
            environment = {**environment, variable: sys.executable}
        if preload and self.supports_fork_server:
            environment = {**environment, PRELOAD_VARIABLE: ",".join(preload)}
        if preload is None and "preload" not in self.config and environment.get("_DAGWIRE_PYTHONPATH"):
            preload = ()  # `pack` did not see the modules in these directories, which a library may import
        return self.build_shell_launch_spec(environment)._replace(server=self.build_server_spec(task, preload))

    def build_shell_launch_spec(self, environment: Mapping[str, str]) -> LaunchSpec:
        """Return a LaunchSpec that runs this build from its descriptor, with `environment` unchanged and no server."""
        descriptor = self._file.fileno()
        script = os.fsdecode(os.pread(descriptor, HEAD_SIZE, 0).partition(b"\0")[0])
        script_name = path = os.path.abspath(self.path)
        if _DESCRIPTOR_VARIABLE not in script and os.path.isdir(_DESCRIPTOR_DIRECTORY):
            script_name = f"{_DESCRIPTOR_DIRECTORY}/{descriptor}"  # an older start.sh opens its $0
        command = ["/bin/sh", "-c", f"{_DESCRIPTOR_VARIABLE}={descriptor}\n{script}", script_name]
        build = self.checksum if self.supports_host_protocol else None
        return LaunchSpec(command, path, environment, build=build, descriptor=descriptor, descriptor_owner=self)

    def build_server_spec(self, task: TaskReference | None, preload: Sequence[str] | None = None) -> ServerSpec | None:
        """Return the fork server for `task`, or None for an older bundle. Raise DagError if the bundle is damaged.

        The first that is set applies: `preload`, the bundle's `preload` setting, the modules that `pack` chose.
        """
        if not self.supports_fork_server:
            return None
        if preload is None:
            preload = self.config.get("preload")
        modules = PreloadTable(self.read_part(PART_NAME)).find_modules(task) if preload is None else tuple(preload)
        identity = get_server_identity(self.config, has_explicit_preload=bool(preload))
        return ServerSpec(identity, modules, is_preload_explicit=bool(preload))


def index_builds(paths: Iterable[str]) -> dict[str, list[str]]:
    """Map each Dag id to the bundles among `paths`, of any SDK, that list it. Copies of one build count once."""
    builds: dict[str, dict[bytes, str]] = {}
    for path in paths:
        if trailer := read_manifest(path):
            for dag_id in parse_dag_ids(trailer[0]):
                builds.setdefault(dag_id, {}).setdefault(trailer[1], path)
    return {dag_id: list(path_by_checksum.values()) for dag_id, path_by_checksum in builds.items()}
