"""A module of the Dag directory, which task bodies import."""

import enum

ORIGIN = "Dag directory"


class Priority(enum.IntEnum):
    HIGH = 2


class Cursor:
    """A plain class, which is neither a dataclass nor a model."""

    offset = 3
