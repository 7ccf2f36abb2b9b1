import sys


def exchange_frames_without_pyarrow(encoded_frame):
    sys.modules["pyarrow"] = None
    import pandas
    from msgspec import Raw

    from dagwire.values.encoding.decode import decode_raw
    from dagwire.values.exact.encoder import encode_exact

    expected = pandas.DataFrame({"amount": [1, 2], "region": ["eu", None]})
    pandas.testing.assert_frame_equal(decode_raw(Raw(bytes.fromhex(encoded_frame)), "the argument"), expected)
    pandas.testing.assert_frame_equal(decode_raw(encode_exact(expected, "the result"), "the result"), expected)
