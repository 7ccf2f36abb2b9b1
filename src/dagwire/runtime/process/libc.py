"""Linux system calls that the `os` module lacks, in some or all builds of Python."""

_PR_GET_DUMPABLE, _PR_SET_DUMPABLE = 3, 4
_SYS_PIDFD_OPEN = 434


def is_dumpable() -> bool:
    return _call_function("prctl", _PR_GET_DUMPABLE, 0, 0, 0, 0) == 1


def set_dumpable(value: bool) -> None:
    """Set whether other processes of this user may read this process's memory."""
    _call_function("prctl", _PR_SET_DUMPABLE, int(value), 0, 0, 0)


def open_pidfd(pid: int) -> int:
    """Return a descriptor that becomes readable when `pid` exits, and never refers to a later process with that id."""
    return _call_function("syscall", _SYS_PIDFD_OPEN, pid, 0)


def _call_function(name: str, *arguments: int) -> int:
    """Call libc's function `name` with `arguments`. Raise OSError if it fails or is unavailable."""
    try:
        ffi = __import__("_ctypes")  # `ctypes` takes several times as long to import
    except ImportError as error:
        raise OSError(str(error)) from error
    result: int = ffi.call_function(ffi.dlsym(ffi.dlopen(None), name), arguments)
    if result < 0:
        raise OSError(f"{name}{arguments} failed")
    return result
