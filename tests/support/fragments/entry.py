import asyncio, logging, os, signal, subprocess, sys, threading, time, warnings  # noqa: E401, F401, I001
from dataclasses import dataclass  # noqa: F401
from datetime import UTC, date, datetime, timedelta  # noqa: F401
from dagwire import Bundle, TaskHandler

bundle, options = Bundle(), {}
# SOURCE
if "dag" in globals():
    bundle.register(globals()["dag"])
if "run_task" in globals():
    bundle.register(TaskHandler("d", "t", globals()["run_task"], **options))
if __name__ == "__main__":
    bundle.serve()
