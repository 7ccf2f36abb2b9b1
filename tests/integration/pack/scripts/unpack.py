def get_sys_prefix():
    import sys

    result = sys.prefix


def edit_dependency():
    import os

    import dagwire.version as module

    status = os.stat(module.__file__)
    with open(module.__file__, "r+") as file:
        file.write("'''X'''#")
    os.utime(module.__file__, ns=(status.st_atime_ns, status.st_mtime_ns))


def is_dependency_edited():
    import dagwire.version as module

    result = open(module.__file__).read().startswith("'''X")  # noqa: SIM115


def collect_image_startup_state():
    import os
    import sys

    compiled = []
    sys.addaudithook(lambda event, arguments: event == "compile" and compiled.append(arguments[1]))
    import msgspec.toml  # noqa: F401

    import dagwire.errors

    open(os.path.dirname(sys.argv[0]) + "/written", "w").close()
    result = [
        sys.prefix,
        compiled,
        type(dagwire.runtime.api.bundle.__loader__).__name__,
        os.access(sys.prefix, os.W_OK),
    ]


def get_prefix_and_value():
    import sys

    import helper

    result = [sys.prefix, helper.VALUE]


def get_prefix_and_validate_param():
    import sys

    from dagwire import Param

    result = [sys.prefix, Param(type="string")._validate_value(1)]


def print_python_version():
    import sys

    print("{}.{}".format(*sys.version_info), end="")
