"""An inline task whose environment is locked and synced before its index stops."""

import os

from airflow.sdk import DAG, task

with DAG("locked"):

    @task.dagwire(requirements=["dagwire-test-locked"], index_urls=[os.environ["TEMPORARY_INDEX_URL"]])
    def read_locked_version():
        import dagwire_test_locked

        return dagwire_test_locked.VERSION

    read_locked_version()
