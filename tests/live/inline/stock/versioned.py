"""A Dag of a Git Dag bundle. Each commit changes the body, a module that it imports, and its requirements file."""

from pathlib import Path

from airflow.sdk import DAG, task

with DAG(Path(__file__).stem):

    @task.virtualenv(requirements="versioned.txt", index_urls_from_connection_ids=["private_index"])
    def report_versions(try_number):
        import dagwire_test_tariff
        import versioned_module

        return ["body 1.0", versioned_module.VERSION, dagwire_test_tariff.VERSION, try_number]

    report_versions("{{ ti.try_number }}")
