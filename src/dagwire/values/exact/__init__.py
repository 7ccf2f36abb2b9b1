"""The exact form, in which a value passes between Airflow's task runner and a function with its types unchanged.

Invariants:

- The form is a MessagePack extension. XCom is stored as JSON, so no stored value has this form.
- An envelope is a list whose first item is `bytes`: an `EnvelopeTag`. A value's own bytes are always inside an
  envelope, so no data can resemble one, and only a real class or function makes the receiver import a module.
- Each node that is not a MessagePack scalar gets the next index when it is complete, in the encoder and in the
  decoder. A later reference to the same object is sent as that index, so shared references stay shared.
- A value that contains itself is refused.
"""


class EnvelopeTag:
    """The first item of each envelope. The comments list the remaining items."""

    REFERENCE = b"reference"  # the index of an earlier node
    INTEGER = b"int"  # hexadecimal text
    SURROGATE_TEXT = b"str"  # UTF-8 with surrogates
    BYTES = b"bytes"  # the content
    BYTEARRAY = b"bytearray"  # the content
    TUPLE = b"tuple"  # the items
    SET = b"set"  # the items
    FROZENSET = b"frozenset"  # the items
    DICT = b"dict"  # each key and its value, alternating
    GLOBAL = b"global"  # a module name, a qualified name
    OBJECT = b"object"  # the class name, then the six items of `__reduce_ex__`
    PENDULUM = b"pendulum"  # the name of a constructor, its keyword arguments
    BLOB = b"blob"  # the payload of an EncodedBlob
    ARRAY_ITEMS = b"array items"  # the items, dtype and shape of a TaggedList
    # The remaining envelopes are sent only to a handler, whose annotations determine the types.
    STORED_BLOB = b"stored blob"  # the payload of an EncodedBlob
    TAGGED_DICT = b"tagged dict"  # the fields and unset keys of a TaggedDict
    TAGGED_LIST = b"tagged list"  # the items, dtype and shape of a TaggedList
    CONVERTIBLE = b"convertible"  # an object's stored form, then its exact form or None, then the reason for None
