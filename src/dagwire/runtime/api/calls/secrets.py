"""The secret masking calls. Each returns only after the supervisor has registered the secret."""

import logging
import os
from typing import Any

from msgspec import Raw

from dagwire.errors import InvalidValue
from dagwire.protocol.data import MaskSecret
from dagwire.protocol.message import Call, send_request
from dagwire.runtime.ipc.dispatcher import RequestDispatcher
from dagwire.settings import Settings
from dagwire.values.encoding.encode import encode_raw
from dagwire.values.masking import find_secrets, is_sensitive


def mask_secret(dispatcher: RequestDispatcher, value: Any) -> Call[None]:
    """Mask `value`, or every string in a list or dict, as *** in the logs. Very short strings are not masked."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if not isinstance(value, str | int | dict | list | tuple | set | None):
        raise InvalidValue(f"mask_secret() takes text, or a list or dict of it, not a {type(value).__name__}")
    yield from mask_contained_secrets(dispatcher, value, sensitive=True)


def mask_contained_secrets(dispatcher: RequestDispatcher, value: Any, *, sensitive: bool) -> Call[None]:
    lacked_adapter = dispatcher.masker.lacks_adapter
    variants = dispatcher.masker.derive_new_forms(list(find_secrets(value, sensitive=sensitive)))
    if dispatcher.masker.lacks_adapter and not lacked_adapter:
        logging.getLogger("dagwire").warning(
            "The function that %s names cannot run in this bundle. Airflow applies it to the log, but rendered "
            "fields will show no text, and other text is masked without it. Pack its module",
            Settings.secret_mask_adapter,
        )
    if variants:
        yield from send_request(MaskSecret(encode_raw(variants[0] if len(variants) == 1 else variants, "a secret")))
        dispatcher.masker.add_secrets(variants)


def warn_about_secret(dispatcher: RequestDispatcher, xcom: Raw, description: str) -> None:
    """Log a warning if `xcom` contains a masked secret. `description` names the value in the message."""
    if dispatcher.masker.has_secrets and dispatcher.masker.contains_secret(bytes(xcom)):
        logging.getLogger("dagwire").warning(
            "%s holds a secret, which Airflow stores and shows unmasked, as it does every XCom. "
            "Pass the Connection's id or the Variable's key instead, and read it in the task that needs it",
            description,
        )


def send_mask_candidate(dispatcher: RequestDispatcher, value: Any, name: str | None = None) -> Call[None]:
    """Send `value` to Airflow's masker, whose configuration may mark more names as sensitive than dagwire's does."""
    try:
        raw = encode_raw(value, "a secret", use_envelopes=False)
    except InvalidValue:  # the caller has already masked the secrets in an unencodable value
        return
    if (request_key := (bytes(raw), name)) not in dispatcher.sent_mask_requests:
        yield from send_request(MaskSecret(raw, name))
        dispatcher.sent_mask_requests.add(request_key)


def mask_environment(dispatcher: RequestDispatcher) -> Call[None]:
    """Mask the secrets in the worker's environment, which a task can print without using the client."""
    secrets: list[str | None] = []
    texts_to_scan: list[str | None] = []  # these may hold secrets under sensitive keys
    for name, text in os.environ.items():
        if name.startswith("AIRFLOW_VAR_"):
            (secrets if is_sensitive(name.removeprefix("AIRFLOW_VAR_")) else texts_to_scan).append(text)
        elif name.startswith("AIRFLOW_CONN_"):
            from dagwire.values.connection import parse_connection

            try:
                connection = parse_connection(name, text)
            except InvalidValue:
                secrets.append(text)
            else:
                # A URI may percent-encode a secret differently from the masker, so mask the entire URI.
                secrets += [connection.password, text if "%" in text else None]
                texts_to_scan += [connection.extra, connection.host]
    secrets += find_secrets(texts_to_scan, sensitive=False)
    yield from mask_contained_secrets(dispatcher, secrets, sensitive=True)
