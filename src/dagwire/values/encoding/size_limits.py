"""The size of XCom that Airflow's API server can store before its client times out. XCom backends are exempt."""

from itertools import accumulate
from typing import Any

import msgspec

from dagwire import limits
from dagwire.errors import InvalidValue
from dagwire.values.encoding.encoder import iter_container_levels


def check_api_limits(raw: msgspec.Raw, value_description: str, data: Any = None) -> None:
    """Raise InvalidValue if `raw` exceeds the API's byte or item limit. `data` is its decoded form, if available."""
    max_bytes, max_items = limits.get_max_api_bytes(), limits.get_max_api_items()
    if len(raw) > max_bytes:
        excess = f"takes {len(raw):,} bytes, over the limit of {max_bytes:,}"
    elif len(raw) > max_items and _has_more_items(data or msgspec.msgpack.decode(raw), max_items):
        excess = f"has more than {max_items:,} items in all, the limit"
    else:
        return
    raise InvalidValue(
        f"{value_description} {excess} for an XCom in Airflow's database, past which its API times out. Write it to a "
        "storage_path() and pass that address, or give Airflow an XCom backend. "
        f"Or raise {limits.XCOM_LIMIT_SETTING} and [workers] execution_api_timeout on the worker"
    )


def _has_more_items(data: Any, max_items: int) -> bool:
    level_sizes = (sum(map(len, level)) for level in iter_container_levels(data))
    return any(item_count > max_items for item_count in accumulate(level_sizes))
