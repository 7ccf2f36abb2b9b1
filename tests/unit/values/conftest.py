import time

import pytest

from dagwire.values.conversion.convert import convert_value
from dagwire.values.encoding.decode import decode_raw
from dagwire.values.encoding.encode import encode_raw


@pytest.fixture(scope="module")
def round_trip():
    """A function that encodes a value in the Paris time zone and converts it in the New York time zone."""

    def set_time_zone(zone):
        patch.setenv("TZ", zone)
        time.tzset()

    def round_trip_value(value, annotation=object):
        set_time_zone("Europe/Paris")
        raw = encode_raw(value, "it")
        set_time_zone("America/New_York")
        return convert_value(decode_raw(raw, "it"), annotation, "it")

    with pytest.MonkeyPatch.context() as patch:
        yield round_trip_value
    time.tzset()
