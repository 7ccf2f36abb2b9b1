"""A bundle's handlers: those that `pack` stored, or else a parse result, cached while its inputs are unchanged."""

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec import msgpack

from dagwire.errors import DagError
from dagwire.host.bundle_file import BundleFile
from dagwire.host.parsing import PARSE_TIMEOUT_SECONDS, ParseSession, build_handlers_request
from dagwire.host.supervisor import RequestHandler
from dagwire.launcher.launcher import is_private, list_cache_roots
from dagwire.protocol.parsing import HandlerDeclaration, TaskHandlerParsingResult
from dagwire.protocol.startup import HostDetails
from dagwire.runtime.parse.inputs import REPORT_VARIABLE, ImportInputs, read_inputs

Handlers: TypeAlias = dict[str, list[HandlerDeclaration]]

_MAX_IDLE_SECONDS = 7 * 24 * 3600


class StoredHandlers(NamedTuple):
    """The `handlers` part (see protocol/bundle.md), which is valid only if none of `unset_variables` is set."""

    handlers: Handlers
    unset_variables: set[str]


def read_stored_handlers(bundle: BundleFile) -> StoredHandlers | None:
    """Return the handlers that `bundle` stores, or None if it has none. Raise DagError if the part is corrupt."""
    if not (content := bundle.read_part("handlers")):
        return None
    part = json.loads(content)
    handlers = {
        dag_id: msgpack.decode(bytes.fromhex(declarations), type=list[HandlerDeclaration])
        for dag_id, declarations in part["signatures"].items()
    }
    return StoredHandlers(handlers, set(part["unset_variables"]))


class _CacheEntry(msgspec.Struct):
    """A parse result, valid while `inputs` have the same `fingerprint`."""

    handlers: Handlers
    inputs: ImportInputs
    fingerprint: str


# This also holds volatile results, which the tasks of one Dag file share: Airflow parses each file in a new process.
_entry_cache: dict[str, _CacheEntry] = {}


def load_handlers(
    path: str,
    handle_request: RequestHandler,
    host: Callable[[], HostDetails | None] = lambda: None,
    variables: Mapping[str, str] | None = None,
) -> Handlers:
    """Return the handlers of the bundle at `path`, by Dag id. Raise DagError if it cannot be loaded.

    If the bundle must be imported, `variables` extend its environment and `handle_request` serves its requests.
    """
    bundle, variables = BundleFile(path), variables or {}
    environment = {**os.environ, **variables}
    key = hashlib.sha256(repr((bundle.checksum, sorted(variables.items()))).encode()).hexdigest()
    entry = _discard_stale_entry(_entry_cache.get(key), environment) or _load_stored_entry(bundle, environment)
    if entry is None:
        cache_path = _ensure_cache_path(key)
        entry = _discard_stale_entry(_read_entry(cache_path), environment) if cache_path else None
        if entry is None:
            entry = _parse_bundle(bundle, environment, handle_request, host())
            if cache_path and not entry.inputs.is_volatile:
                with suppress(OSError, UnicodeError):  # msgpack cannot encode a path that is not UTF-8
                    _write_entry(cache_path, entry)
    _entry_cache[key] = entry
    return entry.handlers


def _load_stored_entry(bundle: BundleFile, environment: Mapping[str, str]) -> _CacheEntry | None:
    if (stored := read_stored_handlers(bundle)) is None or not stored.unset_variables.isdisjoint(environment):
        return None
    inputs = ImportInputs(variables=stored.unset_variables)
    return _CacheEntry(stored.handlers, inputs, _compute_fingerprint(inputs, environment))


def _parse_bundle(
    bundle: BundleFile, environment: Mapping[str, str], handle_request: RequestHandler, host: HostDetails | None
) -> _CacheEntry:
    with tempfile.NamedTemporaryFile(prefix="dagwire-inputs-") as report:
        launch_spec = bundle.build_launch_spec({**environment, REPORT_VARIABLE: report.name})
        parse = ParseSession(launch_spec, TaskHandlerParsingResult, handle_request)
        with parse.supervisor as supervisor:
            supervisor.send_first_frame(msgspec.to_builtins(build_handlers_request(launch_spec.path)) | {"host": host})
            supervisor.serve_until_exit(PARSE_TIMEOUT_SECONDS)
        inputs = read_inputs(report.name)
    if parse.error_message:
        bundle.verify_checksums()  # corruption, if any, is the more useful error
        raise DagError(f"the bundle {parse.error_message}")
    inputs.is_volatile |= parse.has_lookups
    inputs.iterates_environment |= inputs.is_volatile  # a lookup may read any AIRFLOW_VAR_* or AIRFLOW_CONN_*
    return _CacheEntry(parse.result.task_handlers, inputs, _compute_fingerprint(inputs, environment))


def _discard_stale_entry(entry: _CacheEntry | None, environment: Mapping[str, str]) -> _CacheEntry | None:
    """Return `entry`, or None if its inputs have changed."""
    return entry if entry and entry.fingerprint == _compute_fingerprint(entry.inputs, environment) else None


def _compute_fingerprint(inputs: ImportInputs, environment: Mapping[str, str]) -> str:
    """Return a digest of the values of `inputs.variables` in `environment`, and of the status of `inputs.paths`."""
    names = environment if inputs.iterates_environment else inputs.variables
    state: list[object] = [(name, environment.get(name)) for name in sorted(names)]
    for path in sorted(inputs.paths):
        with suppress(OSError):
            status = os.stat(path)
            state.append((path, status.st_ino, status.st_size, status.st_ctime_ns))
    if inputs.paths:
        state.append(os.path.realpath(os.curdir))  # the paths may be relative
    return hashlib.sha256(ascii(state).encode()).hexdigest()


def _ensure_cache_path(key: str) -> Path | None:
    for root in list_cache_roots():
        with suppress(OSError):
            os.makedirs(root, 0o700, exist_ok=True)
            if is_private(root) and os.access(root, os.W_OK):
                return Path(root, f"handlers.{key[:24]}")
    return None


def _read_entry(path: Path) -> _CacheEntry | None:
    with suppress(OSError, msgspec.DecodeError):
        os.utime(path)
        return msgpack.decode(path.read_bytes(), type=_CacheEntry)
    return None


def _write_entry(path: Path, entry: _CacheEntry) -> None:
    content = msgpack.encode(entry)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix="handlers.", delete=False) as file:
        file.write(content)
    os.replace(file.name, path)
    for entry_path in path.parent.glob("handlers.*"):
        if entry_path.stat().st_mtime < time.time() - _MAX_IDLE_SECONDS:
            entry_path.unlink()
