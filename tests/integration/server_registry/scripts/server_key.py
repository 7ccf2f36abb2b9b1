import ctypes
import json
import os
import resource
import signal
from pathlib import Path

from dagwire.host.spawn import LaunchSpec, ServerSpec
from dagwire.host.warm.server_key import compute_server_key


def print_keys():
    """Print the key that a forked process computes after each change of its state."""

    def start_unprivileged_task():
        os.setgid(65534)
        os.setuid(65534)
        ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE

    changes = {
        "nothing": lambda: None,
        "session": os.setsid,
        "process group": os.setpgrp,
        "signal handler": lambda: signal.signal(signal.SIGTERM, print),
        "ignored signal": lambda: signal.signal(signal.SIGUSR1, signal.SIG_IGN),
        "blocked signal": lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]),
        "umask": lambda: os.umask(0o037),
        "niceness": lambda: os.nice(1),
        "scheduler": lambda: os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0)),
        "limit": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (77, 77)),
        "directory": lambda: os.chdir("/"),
        "oom_score_adj": lambda: Path("/proc/self/oom_score_adj").write_text("998"),
    }
    if not os.geteuid():
        changes |= {
            "groups": lambda: os.setgroups([65534]),
            "user": start_unprivileged_task,
            "same user": start_unprivileged_task,
        }
    for name, change_state in changes.items():
        if not os.fork():
            change_state()
            key = compute_server_key(LaunchSpec([], "app", {}, server=ServerSpec("environment")), b"salt")
            print(json.dumps([name, key]), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0
