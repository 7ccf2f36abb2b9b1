import importlib
import sys

import msgspec

from dagwire.values.conversion.convert import convert_value
from dagwire.values.encoding.decode import decode_raw


def convert_with_one_library(library, class_name):
    frame, array = decode_raw(msgspec.Raw(sys.stdin.buffer.read()), "it")
    assert convert_value(array, object, "it") == [1.5]
    assert not sys.modules.keys() & {"numpy", "pandas", "polars", "pyarrow"}
    frame_class = getattr(importlib.import_module(library), class_name)
    assert len(convert_value(frame, frame_class, "it")) == 2
    assert "pandas" not in sys.modules
