def read_environment():
    import os

    result = dict(os.environ)


def collect_process_state():
    import os
    import pathlib

    children = pathlib.Path(f"/proc/self/task/{os.getpid()}/children").read_text()
    targets = [os.path.realpath(path) for path in pathlib.Path("/proc/self/fd").iterdir()]
    result = [os.environ["A-B"], children, targets, pathlib.Path("/proc/self/cmdline").read_text()]


def get_build_and_version():
    import os
    import sys

    import helper

    result = [helper.VALUE, "{}.{}".format(*sys.version_info), os.environ["A/B"]]


def get_build_and_bundle_path():
    import os

    import helper

    from dagwire.runtime.ipc import transport

    result = [helper.VALUE, transport.bundle_path, os.environ["A/B"]]
