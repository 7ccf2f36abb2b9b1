"""A dbt project on DuckDB, with one task per model. dbt's pins never meet Airflow's.

The Variable `analytics_database` is the path of the DuckDB file.
"""

import os
import re
import tempfile
from pathlib import Path

from dagwire import Bundle, Dag, get_client

PROJECT = Path(__file__).parent / "dbt"

# A DuckDB file takes one writer at a time.
dag = Dag("analytics", max_active_tasks=1, max_active_runs=1, tags=["dbt"])


def build(node: str) -> dict[str, str]:
    """Build one seed or model and run its tests. Return the status of each."""
    from dbt.cli.main import dbtRunner

    os.environ["ANALYTICS_DATABASE"] = get_client().get_variable("analytics_database")
    with tempfile.TemporaryDirectory() as scratch:
        places = [f"--project-dir={PROJECT}", f"--profiles-dir={PROJECT}", f"--target-path={scratch}"]
        outcome = dbtRunner().invoke(["build", "--select", node, *places, "--log-level-file=none", "--no-use-colors"])
    if not outcome.success:
        raise RuntimeError(f"dbt could not build {node}") from outcome.exception
    return {each.node.name: str(each.status) for each in outcome.result}


# The edges come from each model's `ref()` calls. Asking dbt would add seconds to every parse and every task.
files = sorted([*PROJECT.glob("seeds/*.csv"), *PROJECT.glob("models/**/*.sql")])
tasks = {file.stem: dag.task(build, task_id=file.stem)(file.stem) for file in files}
for file in files:
    for parent in re.findall(r"""\bref\(\s*["'](\w+)["']\s*\)""", file.read_text()):
        tasks[parent] >> tasks[file.stem]

bundle = Bundle()
bundle.register(dag)

if __name__ == "__main__":
    bundle.serve()
