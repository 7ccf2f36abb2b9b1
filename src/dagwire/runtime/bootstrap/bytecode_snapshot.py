"""A single file with the bytecode of every startup import, which avoids each module's path search and validation.

The file contains the size of its index, the index, and the modules' code.
"""

import marshal
import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType

_SIZE_BYTES = 4


class _SnapshotLoader(SourceFileLoader):
    code = b""

    def get_code(self, fullname: str) -> "CodeType | None":
        code, self.code = self.code, b""  # a reload reads the source
        return marshal.loads(code) if code else super().get_code(fullname)


class BytecodeSnapshot:
    """A context manager that serves imports from the snapshot, or records them for the next start.

    `path` is specific to one interpreter and one set of packages, which never change. If other modules may change,
    `is_immutable` receives each module's name and path, and selects those to record.
    """

    def __init__(self, path: str, *, may_write: bool, is_immutable: "Callable[[str, str], bool] | None" = None) -> None:
        self._is_immutable = is_immutable
        self._path = path
        self._may_write = may_write
        self.written_path: str | None = None
        self._descriptor = -1
        self._code_start = 0
        self._modules: dict[str, tuple[str, int, int]] = {}

    def __enter__(self) -> None:
        try:
            self._descriptor = os.open(self._path, os.O_RDONLY)
            size = int.from_bytes(os.read(self._descriptor, _SIZE_BYTES))
            self._code_start = _SIZE_BYTES + size
            code_size = os.fstat(self._descriptor).st_size - self._code_start
            index = os.read(self._descriptor, size if code_size > 0 else 0)
            recorded_path, recorded_size, modules = marshal.loads(index)
            if (recorded_path, recorded_size) == (self._path, code_size):  # the index has absolute paths
                self._modules = modules
        except (OSError, EOFError, ValueError, TypeError):
            pass
        sys.meta_path.insert(0, self)

    def __exit__(self, error: object, *_: object) -> None:
        sys.meta_path.remove(self)
        if self._descriptor >= 0:
            os.close(self._descriptor)
        if self._may_write and not self._modules and error is None and os.access(os.path.dirname(self._path), os.W_OK):
            self._write_snapshot()

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        path, offset, size = self._modules[name]
        loader = _SnapshotLoader(name, path) if size else ExtensionFileLoader(name, path)
        if isinstance(loader, _SnapshotLoader):
            loader.code = os.pread(self._descriptor, size, self._code_start + offset)
        spec = ModuleSpec(name, loader, origin=path)
        spec.has_location = True
        if path.endswith("/__init__.py"):
            spec.submodule_search_locations = [path.removesuffix("/__init__.py")]
        return spec

    def _write_snapshot(self) -> None:
        modules, code = {}, bytearray()
        for module in list(sys.modules.values()):
            loader = getattr(module, "__loader__", None)
            if type(loader) is SourceFileLoader or type(loader) is ExtensionFileLoader:
                if self._is_immutable and not self._is_immutable(loader.name, loader.path):
                    continue
                compiled = loader.get_code(loader.name)
                data = marshal.dumps(compiled) if compiled else b""
                modules[loader.name] = (loader.path, len(code), len(data))
                code += data
        index = marshal.dumps((self._path, len(code), modules))
        try:
            with open(temporary_path := f"{self._path}.{os.urandom(4).hex()}", "wb") as file:
                file.writelines([len(index).to_bytes(_SIZE_BYTES), index, code])
            os.rename(temporary_path, self._path)
            self.written_path = self._path
        except OSError:  # a full cache only makes the next start slower
            pass
