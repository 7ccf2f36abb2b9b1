import json
import os
import subprocess
import sys

from harness.runs import format_instance_name


def run_cli(*arguments, env=None, **options):
    command = [sys.executable, "-m", "dagwire", *map(str, arguments)]
    options.setdefault("input", "")
    return subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, check=False, **options)


def run_dag_as_json(*arguments, **options):
    """Run `dagwire run --json` with `arguments`, and return the run's state and its tasks by instance name."""
    process = run_cli("run", *arguments, "--json", **options)
    assert process.stdout, process.stderr
    result = json.loads(process.stdout)
    assert process.returncode == (result["state"] != "success")
    return result["state"], {format_instance_name(task["task_id"], task["map_index"]): task for task in result["tasks"]}
