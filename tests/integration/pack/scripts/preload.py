def record_import_state():
    import os
    import sys

    IS_PRELOADED, LEVEL = sys.orig_argv[-1].startswith("--serve="), os.getenv("LEVEL_KEY")


def get_preload_state():
    import sample

    result = [sample.IS_PRELOADED, sample.LEVEL]


def set_level_variable():
    import os

    os.environ["LEVEL_KEY"] = "tuned"


def get_nanosecond_type_module():
    from datetime import timedelta

    from dagwire.values.encoding.decode import _add_nanoseconds

    result = type(_add_nanoseconds(timedelta(0), 1)).__module__


def is_pandas_unloaded():
    from dagwire.values.loaded_libraries import resolve_loaded_library

    result = resolve_loaded_library("pandas") is None


def set_unrelated_variable():
    import os

    os.environ["SHOP_REGION"] = "north"


def start_thread():
    import _thread
    import time

    _thread.start_new_thread(time.sleep, (99,))


def open_socket_pair():
    import socket

    PAIR = socket.socketpair()


def append_random_numbers(result):
    import random

    import numpy

    result += [numpy.random.rand(), random.random()]


def create_file(path):
    open(path, "w").close()
