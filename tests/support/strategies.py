from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

from hypothesis import strategies as st

zones = st.sampled_from([UTC, timezone(timedelta(hours=5, minutes=30)), ZoneInfo("Asia/Tokyo"), None])
hashables = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(),
    st.dates(),
    st.datetimes(datetime(1971, 1, 1), datetime(2100, 1, 1), timezones=zones),
    st.timedeltas(timedelta(days=-9999), timedelta(days=9999)),
    st.decimals(allow_nan=False, allow_infinity=False),
    st.uuids(),
)
keys = st.text().filter(lambda key: not key.startswith("__"))
tuple_keyed_dicts = st.dictionaries(st.tuples(hashables), hashables, max_size=3).filter(
    lambda mapping: (
        len(set(map(str, mapping))) == len(mapping) and not any(str(key).startswith("__") for key in mapping)
    )
)
values = st.recursive(
    hashables | st.sets(hashables, max_size=3) | st.frozensets(hashables, max_size=3),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
    max_leaves=12,
)
