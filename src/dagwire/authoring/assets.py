"""Assets, and the conditions on them that schedule a Dag."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from dagwire.errors import DagError
from dagwire.values.encoding.encode import encode_for_wire
from dagwire.values.masking import format_excerpt


class AssetCondition:
    """An asset, or assets joined with `&` and `|`."""

    def __and__(self, other: "AssetCondition") -> "AssetCondition":
        return AssetAll(*(self.objects if isinstance(self, AssetAll) else [self]), other)

    def __or__(self, other: "AssetCondition") -> "AssetCondition":
        return AssetAny(*(self.objects if isinstance(self, AssetAny) else [self]), other)

    def _iter_conditions(self) -> Iterator["AssetCondition"]:
        """Yield this condition and its nested conditions, depth first."""
        yield self
        for condition in self.objects if isinstance(self, AssetGroup) else ():
            yield from condition._iter_conditions()


class AssetGroup(AssetCondition):
    def __init__(self, *objects: AssetCondition) -> None:
        if not objects or not all(isinstance(condition, AssetCondition) for condition in objects):
            raise DagError(f"an asset condition joins one or more assets, not {objects!r}")
        self.objects = objects


class AssetAll(AssetGroup):
    """A condition that requires all of its `objects`."""


class AssetAny(AssetGroup):
    """A condition that requires any of its `objects`."""


class NamedAsset(AssetCondition):
    """An asset, reference or alias. Equality compares only the type, `name` and `uri`."""

    name: str | None = None
    uri: str | None = None

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and (self.name, self.uri) == (other.name, other.uri)

    def __hash__(self) -> int:
        return hash((self.name, self.uri))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name or self.uri!r})"


class Asset(NamedAsset):
    """Data that tasks update and Dags are scheduled on, identified by `name`, `uri` or both."""

    name: str
    uri: str

    def __init__(
        self,
        name: str | None = None,
        uri: str | None = None,
        *,
        group: str = "asset",
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = _validate_identifier("an Asset's name or uri", uri if name is None else name)
        self.uri = normalize_uri(_validate_identifier("an Asset's uri", name if uri is None else uri))
        if self.name in ("self", "context"):
            raise DagError(f"Airflow reserves the asset name {self.name!r}; choose another")
        _check_no_password(self.name, self.uri)
        self.group = _validate_identifier("an Asset's group", group)
        self.extra = encode_for_wire(dict(extra or {}), f"the extra of asset {self.name!r}", use_envelopes=False)

    @staticmethod
    def ref(*, name: str | None = None, uri: str | None = None) -> "AssetRef":
        """Return a reference, by `name` or by `uri`, to an asset that is defined elsewhere."""
        return AssetRef(name, uri)


class AssetRef(NamedAsset):
    """A reference to an asset that is defined elsewhere. `Asset.ref` returns one."""

    def __init__(self, name: str | None, uri: str | None) -> None:
        if (name is None) == (uri is None):
            raise DagError("Asset.ref() takes either name= or uri=")
        _validate_identifier("an asset reference", name or uri)
        _check_no_password(name or "", uri or "")
        self.name, self.uri = name, uri


class AssetAlias(NamedAsset):
    """A name for assets that a task chooses while it runs."""

    name: str

    def __init__(self, name: str, *, group: str = "asset") -> None:
        self.name = _validate_identifier("an AssetAlias's name", name)
        self.group = _validate_identifier("an AssetAlias's group", group)


AssetLike: TypeAlias = Asset | AssetRef | AssetAlias
"""Anything that can be an inlet or an outlet."""


def normalize_uri(uri: str) -> str:
    """Return `uri` in the form that Airflow stores, so that equivalent URIs identify the same asset."""
    from urllib.parse import parse_qsl, urlencode, urlsplit, urlunsplit

    try:
        parts = urlsplit(uri)
    except ValueError as error:
        raise DagError(f"an asset's URI cannot be read: {error}") from None
    if not parts.scheme or parts.scheme.startswith("x-"):
        return uri
    if parts.scheme == "airflow":
        raise DagError(f"Airflow reserves the scheme of {uri!r}; use another, such as x-airflow://")
    netloc = parts.netloc.rpartition("@")[2] if parts.password else parts.netloc
    query = urlencode(sorted(parse_qsl(parts.query)))
    return urlunsplit((parts.scheme, netloc, parts.path.rstrip("/") or "/", query, ""))


def _check_no_password(*texts: str) -> None:
    """Raise DagError if any of `texts` contains a password. Airflow stores and displays these values unmasked."""
    if any(":" in text.partition("://")[2].partition("/")[0].rpartition("@")[0] for text in texts):
        raise DagError("an asset's name or URI holds a password; leave it out, and keep it in a Connection")


def _validate_identifier(description: str, text: object) -> str:
    if not isinstance(text, str) or not text.strip() or len(text) > 1500:
        raise DagError(f"{description} must be text of 1 to 1,500 characters, not {format_excerpt(text, 80)}")
    return text
