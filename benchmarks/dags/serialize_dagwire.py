"""Print the milliseconds that dagwire takes to build and serialize a Dag. Arguments: the Dag file and its size."""

import runpy
import sys
import time

import msgspec

from dagwire import Bundle
from dagwire.serialize.dag import serialize_dag

build_dag = runpy.run_path(sys.argv[1])["build_dag"]
for size in (10, int(sys.argv[2])):  # the first iteration is a warm-up
    start = time.perf_counter()
    dag = build_dag(size)
    Bundle().register(dag)
    msgspec.msgpack.encode(serialize_dag(dag._member.graph, "", ""))
print((time.perf_counter() - start) * 1000)
