"""The functions that both operators run. Each has local imports, since `external_python` sends only its source."""


def build_plan(size: int) -> dict:
    return {"regions": ["eu", "us"], "size": size, "pairs": [{"left": 1, "right": 2}, {"left": 3, "right": 4}]}


def build_rows() -> list[dict]:
    return [{"id": number, "name": f"café {number}"} for number in range(50)]


def score_region(region: str, rows: list[dict]) -> str:
    return f"{region}:{len(rows)}"


def add_numbers(left: int, right: int) -> int:
    return left + right


def gather_scores(scores: list[str]) -> list[str]:
    return list(scores)


def echo_value(value):
    return value


def shift_dates(day, timestamp, duration):
    return [day + duration, timestamp + duration, type(day).__name__]


def read_context(ds, params, logical_date, templates_dict):
    return [ds, params["size"], logical_date.isoformat(), templates_dict]


def read_environment(names: list[str]) -> list:
    import os

    return [os.environ.get(name) for name in names]


def get_user() -> str:
    import getpass

    return getpass.getuser()


def fail_first_try(attempt: str) -> str:
    if attempt == "try 1":
        raise ValueError("not yet")
    return attempt


def kill_process() -> None:
    import os
    import signal

    os.kill(os.getpid(), signal.SIGKILL)


def sleep_past_timeout() -> None:
    import time

    time.sleep(4)  # `external_python` waits for this even after its timeout


def exit_process(code: int) -> None:
    import sys

    sys.exit(code)


def choose_branch(name: str) -> str:
    return name


def write_in_background(path: str) -> str:
    import pathlib
    import threading

    threading.Timer(3, pathlib.Path(path).touch).start()
    return path


def orphan_child(path: str) -> None:
    import os
    import pathlib
    import subprocess

    pathlib.Path(path).write_text(str(subprocess.Popen(["sleep", "100"], start_new_session=True).pid))
    os.kill(os.getpid(), 9)


def raise_error(kind: str) -> None:
    class RowError(ValueError):
        def __init__(self, *, row):
            super().__init__(f"bad row {row}")

    raise RowError(row=3) if kind == "subclass" else ValueError("bad value")


def inspect_process() -> list:
    import os
    import signal

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    if not os.fork():
        os._exit(0)
    return [signal.SIGTERM in signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM]), os.getenv("TRACEPARENT")]
