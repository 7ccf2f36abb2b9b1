import helper


def get_helper_value():
    result = helper.VALUE


def get_python_version():
    import sys

    result = "{}.{}".format(*sys.version_info)


def get_library_path():
    import msgspec.structs

    result = msgspec.structs.__file__
