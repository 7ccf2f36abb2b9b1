"""A journal file with one line for each call of a callback, notifier or listener."""

import json
import os
from pathlib import Path


def append_entry(kind, ti, *details):
    index = -1 if ti.map_index is None else ti.map_index
    line = json.dumps([kind, ti.dag_id, ti.run_id, ti.task_id, index, ti.try_number, *details])
    with Path(os.environ["AIRFLOW_HOME"], "journal").open("a") as journal:
        journal.write(f"{line}\n")
