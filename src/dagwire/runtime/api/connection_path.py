"""A UPath that keeps the id of its Connection."""

from typing import Any

from upath.extensions import ProxyUPath


class ConnectionPath(ProxyUPath):
    """A path whose `str()` is `scheme://conn_id@bucket/key`, like ObjectStoragePath's. `as_uri()` omits the id."""

    __slots__ = ("conn_id",)
    conn_id: str

    def _from_upath(self, upath: Any, /) -> Any:  # type: ignore[override]
        """Wrap the derived path `upath`, unless it has other credentials, as the target of a copy or move may."""
        if isinstance(upath, ProxyUPath) or getattr(upath, "storage_options", None) != self.storage_options:
            return upath
        return attach_conn_id(upath, self.conn_id)

    def __str__(self) -> str:
        return super().__str__().replace("://", f"://{self.conn_id}@", 1) if self.is_absolute() else super().__str__()

    def __reduce__(self) -> tuple[Any, ...]:
        return attach_conn_id, (self.__wrapped__, self.conn_id)


def attach_conn_id(upath: Any, conn_id: str) -> Any:
    path = object.__new__(ConnectionPath)
    path.__wrapped__, path.conn_id = upath, conn_id
    return path
