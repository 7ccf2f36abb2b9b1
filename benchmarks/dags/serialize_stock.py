"""The stock equivalent of serialize_dagwire.py."""

import runpy
import sys
import time

from airflow.serialization.serialized_objects import DagSerialization

build_dag = runpy.run_path(sys.argv[1])["build_dag"]
for size in (10, int(sys.argv[2])):  # the first iteration is a warm-up
    start = time.perf_counter()
    DagSerialization.to_dict(build_dag(size))
print((time.perf_counter() - start) * 1000)
