"""The documented limits on size, nesting depth and timeouts. docs/limits.md explains each."""

import os

from dagwire.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

# Airflow's validators fail at about 200 levels, and then send no reply.
MAX_DEPTH = 128

XCOM_LIMIT_SETTING = "DAGWIRE_MAX_XCOM_BYTES"
MAX_SERVERS_SETTING = "DAGWIRE_MAX_SERVERS"

# The supervisor retries its first API call for about 40 s before it sends anything.
FIRST_FRAME_SECONDS = 50.0
STALLED_FRAME_SECONDS = 50.0


def get_max_xcom_bytes() -> int:
    return int(_read_numeric_variable(XCOM_LIMIT_SETTING, 128 * 2**20))


def get_max_api_bytes() -> int:
    """Return the size limit of an XCom stored without a backend. Airflow's client allows the API server 5 s for it."""
    return int(_read_numeric_variable(XCOM_LIMIT_SETTING, 64 * 2**20))


def get_max_api_items() -> int:
    """Return the item limit of an XCom stored without a backend.

    The API server takes about as long to process one item as 32 bytes of text.
    """
    return max(get_max_api_bytes() // 32, 2**21)


def get_max_items() -> int:
    """Return the limit on list and dict items in one value: about 8 million, unless the size limit is raised."""
    return max(get_max_xcom_bytes() // 16, 2**23)


def get_max_frame_bytes() -> int:
    """Return the frame size limit. It fits several maximal XComs, because one reply may hold all mapped results."""
    return min(max(4 * get_max_xcom_bytes(), 512 * 2**20), 2**32 - 1)


def get_stop_grace_seconds() -> float:
    """Return the time that a cancelled task may spend in its `finally` blocks."""
    return _read_numeric_variable("DAGWIRE_STOP_GRACE", 30)


def get_server_idle_seconds(variables: "Mapping[str, str]" = os.environ) -> float:
    """Return the idle timeout after which a fork server with the environment `variables` exits."""
    return _read_numeric_variable("DAGWIRE_SERVER_IDLE", 600, variables)


def get_max_servers() -> int:
    """Return the limit on the fork servers of one cache directory in one container."""
    return int(_read_numeric_variable(MAX_SERVERS_SETTING, 8))


def _read_numeric_variable(name: str, default: float, variables: "Mapping[str, str]" = os.environ) -> float:
    text = variables.get(name)
    if not text:
        return default
    if not text.replace(".", "", 1).isdecimal():
        raise UsageError(f"{name} is {text!r}; set it to a plain number, such as {default}")
    return float(text)
