# /// script
# ///
"""A bundle that packs successfully but fails to import under Airflow."""

import os

from dagwire import Bundle, Dag, TaskHandler

dag = Dag("import_failure", schedule="0 0 30 2 *" if "AIRFLOW_HOME" in os.environ else None)
dag.empty("nothing")
if "AIRFLOW_VAR_SHADOWED" in os.environ:
    raise ImportError("only on the worker")
bundle = Bundle()
bundle.register(dag, TaskHandler("unloadable", "stub", lambda: None))
if __name__ == "__main__":
    bundle.serve()
