"""An import hook that patches Airflow's modules. Keep its imports minimal: a bundle with Airflow loads it first."""

from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from types import ModuleType

    Patches = Mapping[str, Callable[[ModuleType], object]]


class _PatchingLoader(SourceFileLoader):
    before: "Callable[[ModuleType], object] | None" = None
    after: "Sequence[Callable[[ModuleType], object]]" = ()

    def exec_module(self, module: "ModuleType") -> None:
        if self.before:
            self.before(module)
        super().exec_module(module)
        for patch in self.after:
            patch(module)


class PatchingFinder:
    """A finder that applies patches, keyed by module name, `before` or `after` a module's code runs."""

    def __init__(self, before: "Patches", *after: "Patches") -> None:
        self._before, self._after = before, after

    def find_spec(self, name: str, path: "Sequence[str] | None" = None, _: object = None) -> ModuleSpec | None:
        before, after = self._before.get(name), [table[name] for table in self._after if name in table]
        spec = PathFinder.find_spec(name, path) if before or after else None
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = loader = _PatchingLoader(name, spec.loader.path)
            loader.before, loader.after = before, after
        return spec
