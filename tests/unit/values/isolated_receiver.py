"""A receiver that converts each value in a new process, which has imported only the library of the annotation.

Run as a script, this module reads a pickled list of stored values and forks once for each. The parent never decodes a
value, so one value cannot register an extension type or import a module for the next.
"""

import os
import pickle
import subprocess
import sys
from importlib import import_module

import msgspec

from dagwire.errors import InvalidValue
from dagwire.values.conversion.convert import convert_value
from dagwire.values.encoding.decode import decode_raw

CLASS_NAMES = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "Table", "numpy": "ndarray"}


def receive_in_subprocess(stored_values, library):
    """Convert `stored_values` to the class of `library` in a subprocess, and return each result or InvalidValue.

    An Arrow table is returned in a tuple with the string form of its column types.
    """
    payload = pickle.dumps([bytes(stored) for stored in stored_values])
    process = subprocess.run([sys.executable, "-P", __file__, library], input=payload, capture_output=True, check=False)
    assert process.returncode == 0 and b"panicked" not in process.stderr, process.stderr.decode()
    return [pickle.loads(result) for result in pickle.loads(process.stdout)]


def receive_value(stored, annotation):
    try:
        value = convert_value(decode_raw(msgspec.Raw(stored), "value"), annotation, "value")
    except InvalidValue as error:
        return InvalidValue(str(error))
    # Unpickling would resolve an extension type that this process did not.
    return (value, str(value.schema.types)) if annotation.__name__ == "Table" else value


def receive_in_forked_process(stored, annotation):
    read_descriptor, write_descriptor = os.pipe()
    if not (child_pid := os.fork()):
        with open(write_descriptor, "wb") as pipe:
            pickle.dump(receive_value(stored, annotation), pipe)
        os._exit(0)
    os.close(write_descriptor)
    with open(read_descriptor, "rb") as pipe:
        result = pipe.read()
    assert os.waitpid(child_pid, 0)[1] == 0
    return result


if __name__ == "__main__":
    import_module("dagwire.values.conversion.converter")
    annotation = getattr(import_module(sys.argv[1]), CLASS_NAMES[sys.argv[1]])
    results = [receive_in_forked_process(stored, annotation) for stored in pickle.load(sys.stdin.buffer)]
    pickle.dump(results, sys.stdout.buffer)
