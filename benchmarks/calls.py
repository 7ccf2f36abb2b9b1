"""The cost of each client call against the local host, blocking and awaited."""

import json

from benchmarks.live import DAGS
from benchmarks.local import run_dagwire

MAX_CPU_MILLISECONDS = 0.2


def main() -> None:
    result = json.loads(
        run_dagwire("run", DAGS / "calls.py", "--json", "--var", "k=v", "--conn", "c=http://u:password@h")
    )
    costs = {task["task_id"]: task["return_value"] for task in result["tasks"]}
    print(f"\nms a call, over 2,000 of each (target for our CPU: {MAX_CPU_MILLISECONDS})")
    print(f"  {'':<24}{'blocking: CPU':>16}{'round trip':>12}{'awaited: CPU':>16}{'round trip':>12}")
    for name, (cpu, round_trip) in costs["time_blocking_calls"].items():
        awaited_cpu, awaited_round_trip = costs["time_awaited_calls"][name]
        verdict = "" if max(cpu, awaited_cpu) <= MAX_CPU_MILLISECONDS else "  MISSED"
        print(f"  {name:<24}{cpu:>16.3f}{round_trip:>12.3f}{awaited_cpu:>16.3f}{awaited_round_trip:>12.3f}{verdict}")
