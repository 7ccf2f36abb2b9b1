"""Termination of the processes that a task started. A survivor would keep Airflow waiting on its output pipes."""

import gc
import os
import resource
import signal
import subprocess
import sys
import time
from _thread import allocate_lock, start_new_thread
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dagwire import clock
from dagwire.runtime.cache import procfs
from dagwire.runtime.process import orphans
from dagwire.runtime.process.orphans import KILL_AFTER_SECONDS, POLL_SECONDS, read_live_stat_fields, send_signal

# The launcher's shell has already had a child. Each later child that is reaped increases this count.
_faults_at_start = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
_RLIMIT_LOCKS = 10  # every descendant inherits this limit, and Linux does not enforce it
_POOL_TIMEOUT_SECONDS = 0.5

# The subshell is not the task's child, so `os.wait()` never waits for it. It reads the path of orphans.py from the
# pipe, since a path in its command line would count as a use of the cache entry. A second line means a normal exit.
_WATCHDOG_SCRIPT = 'exec 3<&0; (IFS= read -r script; read -r _ || exec "$1" -BIS "$script" "$2") <&3 &'


class DescendantProcesses:
    """The descendants of a task. Each gets SIGTERM only once, since a second signal would interrupt its cleanup."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._lock = allocate_lock()
        self._signalled_pids: set[int] = set()
        self._is_stopping = self._cleanup_began = False
        self.terminated_processes: dict[int, str] = {}
        """The description of each process that was terminated, by pid."""
        # A daemon leaves the process tree, the session and the environment, but keeps this tag.
        self._tag = orphans.get_task_tag(self._pid)
        if self._tag is not None:
            with suppress(OSError, ValueError):
                resource.setrlimit(_RLIMIT_LOCKS, (self._tag, resource.RLIM_INFINITY))
        self.watchdog = Watchdog(self._tag)

    def signal_cancellation(self, *, cleanup_begins: bool) -> None:
        """Send SIGTERM to the task's descendants, except those that its cleanup code starts."""
        if os.getpid() == self._pid:
            with self._lock:
                if not self._cleanup_began:
                    self._is_stopping = True
                    live_pids = self._terminate_descendants(always_pools=True)
                    self._cleanup_began = cleanup_begins
                    if cleanup_begins:  # `subprocess.run` kills its child immediately on an exception
                        orphans.wait_for_exit(live_pids, clock.get_monotonic_time)

    def terminate_all(self) -> None:
        with self._lock:
            kill_time = clock.get_monotonic_time() + KILL_AFTER_SECONDS
            deadline = kill_time + KILL_AFTER_SECONDS
            while (live_pids := self._terminate_descendants()) and clock.get_monotonic_time() < deadline:
                if clock.get_monotonic_time() >= kill_time:
                    send_signal(live_pids, signal.SIGKILL)
                time.sleep(POLL_SECONDS)
            self.watchdog.disarm_triggers()

    def record_termination(self, pid: int) -> None:
        """Record the description of `pid`. Call this before signalling, while /proc still lists the process."""
        if pid not in self.terminated_processes:
            self.terminated_processes[pid] = orphans.describe_process(pid)

    def _terminate_descendants(self, *, always_pools: bool = False) -> list[int]:
        """Send SIGTERM to each descendant that has not had it, and return the pids of all live descendants.

        `always_pools` terminates multiprocessing pools even with no new descendant, since a signal to the process group
        may have killed their workers.
        """
        parent_pids = self._find_descendants()
        cleanup_pids = self._signalled_pids & parent_pids.keys()
        for pid, parent in parent_pids.items():  # a child of a signalled process is part of its cleanup
            if parent in cleanup_pids:
                cleanup_pids.add(pid)
        new_pids = [pid for pid in parent_pids if pid not in cleanup_pids]
        for pid in new_pids:
            if not (parent_pids[pid] == self._pid and _is_fork_server(pid)):
                self.record_termination(pid)
        if new_pids or always_pools:
            _terminate_pools()
        send_signal(new_pids, signal.SIGTERM)
        self._signalled_pids.update(new_pids)
        return list(parent_pids)

    def _find_descendants(self) -> dict[int, int]:
        """Return the parent pid of each descendant, parents first. Daemons are included only after a cancellation."""
        if not (self._is_stopping or self._signalled_pids or has_had_children()):
            return {}
        parents, children, roots = {}, dict[int, list[int]](), []
        for pid in procfs.list_pids():
            if pid != self._pid and (fields := read_live_stat_fields(pid)):
                parents[pid], group = int(fields[1]), int(fields[2])
                children.setdefault(parents[pid], []).append(pid)
                should_check_tag = self._is_stopping or pid in self._signalled_pids
                if self._pid in (parents[pid], group) or (should_check_tag and orphans.has_tag(pid, self._tag)):
                    roots.append(pid)
        root_set = set(roots)
        descendants = [pid for pid in roots if parents[pid] not in root_set]
        for pid in descendants:
            descendants += children.pop(pid, [])
        return {pid: parents[pid] for pid in descendants if not orphans.is_cleanup_process(pid)}


def _is_fork_server(pid: int) -> bool:
    """Return whether `pid` has the command line of multiprocessing's fork server, which its children share."""
    return b"multiprocessing.forkserver" in procfs.read_process_file(pid, "cmdline")


def _terminate_pools() -> None:
    """Terminate each `multiprocessing.Pool`.

    A worker that dies while idle keeps a lock, on which closing the pool would block.
    """
    module = sys.modules.get("multiprocessing.pool")
    if module is None or not hasattr(module, "ThreadPool"):  # the import may be incomplete
        return

    def terminate_pool(pool: Any, on_terminated: Callable[[], None]) -> None:
        pool.terminate()
        on_terminated()

    pools = [candidate for candidate in gc.get_objects() if issubclass(type(candidate), module.Pool)]
    for pool in pools:
        if not isinstance(pool, module.ThreadPool):
            completion_lock = allocate_lock()
            completion_lock.acquire()
            with suppress(RuntimeError):  # no thread starts during Python's exit, which has closed the pools
                start_new_thread(terminate_pool, (pool, completion_lock.release))
                completion_lock.acquire(timeout=_POOL_TIMEOUT_SECONDS)


def reset_child_tracking() -> None:
    """Reset the baseline of `has_had_children` in a forked process, which starts with no children."""
    global _faults_at_start
    _faults_at_start = 0


def has_had_children() -> bool:
    """Return whether this process may ever have had a child, so that most tasks can skip the /proc scan."""
    if resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt != _faults_at_start or not hasattr(os, "waitid"):
        return True
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


class Watchdog:
    """A terminator of the task's child processes if the task's process dies without cleanup, as after SIGKILL."""

    def __init__(self, tag: int | None) -> None:
        self._tag = tag
        self._pid = os.getpid()
        self._signal_pipe: tuple[int, ...] = ()
        self._process_pipe: tuple[int, ...] = ()
        self._is_process_pending = False
        os.register_at_fork(before=self._start_process, after_in_child=self._close_pipes)

    def watch_process_group(self) -> None:
        """Have the kernel send SIGTERM to the task's process group if this process dies before `disarm_triggers`."""
        if sys.platform != "linux" or self._signal_pipe or os.getpgrp() != self._pid:
            return
        with suppress(OSError, ImportError):  # the task has used up its descriptors
            import fcntl

            self._signal_pipe = os.pipe()
            for descriptor in self._signal_pipe:  # whichever closes first signals the owner of the other
                fcntl.fcntl(descriptor, fcntl.F_SETOWN, -self._pid)
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGTERM)
                fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)

    def watch_descendants(self) -> None:
        """Watch other process groups too, with a process that starts at the task's first `Popen` or `os.fork`."""
        self.watch_process_group()
        self._is_process_pending = self._tag is not None
        popen_class: Any = subprocess.Popen
        execute_child = popen_class._execute_child

        def start_watchdog_and_child(*args: Any, **kwargs: Any) -> Any:
            popen_class._execute_child = execute_child
            self._start_process()
            return execute_child(*args, **kwargs)

        popen_class._execute_child = start_watchdog_and_child

    def disarm_triggers(self) -> None:
        for descriptor in self._signal_pipe:
            import fcntl

            fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
        for descriptor in self._process_pipe:
            with suppress(OSError):  # the watchdog process was killed
                os.write(descriptor, b"\n")
        self._close_pipes()

    def _start_process(self) -> None:
        if not self._is_process_pending:
            return
        self._is_process_pending = False
        python = vars(sys)["_base_executable"]
        with suppress(OSError):  # no descriptor or process is available, so the task's own call fails too
            read_descriptor, write_descriptor = os.pipe()
            self._process_pipe = (write_descriptor,)
            with open(read_descriptor, "rb", 0) as pipe:
                os.write(write_descriptor, os.fsencode(f"{orphans.__file__}\n"))
                subprocess.call(
                    ["/bin/sh", "-c", _WATCHDOG_SCRIPT, orphans.WATCHDOG_NAME, python, str(self._tag)],
                    stdin=pipe,
                    stdout=subprocess.DEVNULL,
                    cwd="/",
                    env={"LD_LIBRARY_PATH": path} if (path := os.environ.get("LD_LIBRARY_PATH")) else {},
                    start_new_session=True,
                )

    def _close_pipes(self) -> None:
        descriptors = self._signal_pipe + self._process_pipe
        self._signal_pipe = self._process_pipe = ()
        self._is_process_pending = False
        for descriptor in descriptors:
            os.close(descriptor)
