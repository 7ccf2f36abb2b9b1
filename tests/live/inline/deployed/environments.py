"""Inline tasks whose environments are built concurrently, after a failure, or from a project."""

import os
from datetime import timedelta

from airflow.sdk import DAG, task

PRIVATE_INDEX = {"index_urls_from_connection_ids": ["private_index"]}

with DAG("concurrent_builds"):

    @task.dagwire(requirements=["dagwire-test-counted"], **PRIVATE_INDEX)
    def locate_package(index):
        import dagwire_test_counted

        return [dagwire_test_counted.__file__, os.stat(os.path.dirname(dagwire_test_counted.__file__)).st_ino]

    locate_package.expand(index=[0, 1, 2, 3])

with DAG("failed_build"):

    def publish_package(context):
        home = os.environ["AIRFLOW_HOME"]
        os.rename(f"{home}/unpublished", f"{home}/index/dagwire-test-late")

    @task.dagwire(
        requirements=["dagwire-test-late"],
        retries=1,
        retry_delay=timedelta(seconds=3),
        on_retry_callback=publish_package,
        **PRIVATE_INDEX,
    )
    def import_late_package():
        import dagwire_test_late

        return dagwire_test_late.VERSION

    import_late_package()

with DAG("project"):

    @task.dagwire(project="../sales")
    def read_project():
        import sys

        import dagwire_test_tariff
        import sales

        return [sales.REVISION, dagwire_test_tariff.VERSION, sys.prefix, os.stat(dagwire_test_tariff.__file__).st_ctime]

    read_project()
