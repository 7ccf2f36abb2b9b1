import importlib
import os
import platform
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks.live import stop_airflow
from harness.servers import kill_fork_servers

# Consecutive live benchmarks with the same settings share one Airflow.
LIVE_NAMES = ("operator", "relay", "inline", "warm", "cold", "data", "start", "work", "large", "wide")
NAMES = (*LIVE_NAMES, "serialize", "local", "calls", "commands", "growth", "packers")


def run_benchmark(name: str) -> bool:
    """Run the benchmark `name`, print its duration, and return whether it finished without an exception."""
    print(f"\n== {name} ==", flush=True)
    start_time, environment = time.monotonic(), os.environ.copy()
    try:
        if name not in LIVE_NAMES:
            stop_airflow()
        importlib.import_module(f"benchmarks.{name}").main()
    except Exception:
        traceback.print_exc()
        stop_airflow()
        return False
    finally:
        os.environ.clear()
        os.environ.update(environment)
        print(f"\n{name} took {time.monotonic() - start_time:.0f} s", flush=True)
    return True


signal.signal(signal.SIGTERM, signal.default_int_handler)
if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"unknown benchmarks {sorted(unknown)}; choose from {', '.join(NAMES)}")
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
with tempfile.TemporaryDirectory(prefix="dagwire-bench-") as directory:
    os.chmod(directory, 0o711)  # PostgreSQL runs as another user
    tempfile.tempdir = directory  # so that `kill_fork_servers` finds the servers of every benchmark's cache
    os.environ["DAGWIRE_CACHE"] = f"{directory}/cache"
    try:
        failed_names = [name for name in sys.argv[1:] or NAMES if not run_benchmark(name)]
    finally:
        stop_airflow()
        kill_fork_servers(Path(directory))
if failed_names:
    sys.exit(f"failed benchmarks: {', '.join(failed_names)}")
