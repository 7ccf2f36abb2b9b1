"""A module beside the Dag file, whose globals have the same names as that file's."""

import functools

LIMIT = "library"


def get_limit():
    return LIMIT


def append_limit(function):
    @functools.wraps(function)
    def call_function(*args, **kwargs):
        return function(*args, **kwargs), LIMIT

    return call_function
