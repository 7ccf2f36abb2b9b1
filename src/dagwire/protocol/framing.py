"""Framing: a 4-byte big-endian length followed by one msgpack array."""

from msgspec import DecodeError, Raw, Struct, msgpack

from dagwire import limits
from dagwire.errors import ChannelError, InvalidValue

NIL = Raw(b"\xc0")
NO_CHILDREN_FRAME_ID = -1
"""The id of an inline task's last frame, which has no body or reply, if its process never had a child."""
_ARRAY_MARKERS = frozenset([*range(0x91, 0xA0), 0xDC, 0xDD])


def get_nil() -> Raw:
    """Return NIL, as the default factory of a `Raw` field. A plain default cannot be written to the JSON Schema."""
    return NIL


class Frame(Struct, array_like=True, omit_defaults=True):
    """A frame in either direction. `metadata` is a request's trace carrier, or a reply's error."""

    id: int
    body: Raw = NIL
    metadata: Raw = NIL


_encoder = msgpack.Encoder()
_decoder = msgpack.Decoder(Frame)


def encode_frame(frame: Frame) -> bytearray:
    data = bytearray(4)
    _encoder.encode_into(frame, data, 4)
    data[:4] = (len(data) - 4).to_bytes(4, "big")
    return data


def check_body_size(body: bytes, name: str) -> None:
    if len(body) > (limit := limits.get_max_frame_bytes()):
        raise InvalidValue(f"{name} takes {len(body):,} bytes, and a message may take {limit:,}")


class FrameReader:
    """An incremental frame decoder. The buffer grows with the bytes received, never with the declared length."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._max_frame_bytes = limits.get_max_frame_bytes()

    @property
    def has_partial_frame(self) -> bool:
        return bool(self._buffer)

    def feed_data(self, data: bytes) -> list[Frame]:
        """Return the frames that `data` completes. Raises ChannelError if the stream is malformed."""
        self._buffer += data
        frames = []
        while (end := self._find_frame_end()) is not None:
            if end == len(self._buffer):  # the common case, which avoids copying a large reply
                frame_bytes, self._buffer = self._buffer, bytearray()
            else:
                frame_bytes = self._buffer[:end]
                del self._buffer[:end]
            try:
                frames.append(_decoder.decode(memoryview(frame_bytes)[4:]))
            except (DecodeError, RecursionError) as error:
                raise ChannelError(f"the peer sent a frame that cannot be read: {error}") from error
        return frames

    def _find_frame_end(self) -> int | None:
        buffer = self._buffer
        if len(buffer) < 4:
            return None
        length = int.from_bytes(buffer[:4], "big")
        if not 0 < length <= self._max_frame_bytes:
            raise ChannelError(
                f"the peer announced a frame of {length:,} bytes; the limit is {self._max_frame_bytes:,} "
                f"({limits.XCOM_LIMIT_SETTING} raises it)"
            )
        # Otherwise invalid data with a plausible length prefix would block the reader.
        if len(buffer) > 4 and buffer[4] not in _ARRAY_MARKERS:
            raise ChannelError("the peer sent a frame that is not a msgpack array")
        return 4 + length if len(buffer) >= 4 + length else None
