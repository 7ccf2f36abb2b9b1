"""The provider metadata. Airflow loads this module in every process, so the module imports nothing."""


def get_provider_info() -> dict[str, object]:
    return {
        "package-name": "dagwire",
        "name": "dagwire",
        "description": "Runs a task's body in a bundle, with its own dependencies and Python",
        "task-decorators": [
            {"name": "dagwire", "class-name": "dagwire.airflow.decorators.dagwire_task"},
            {"name": "branch_dagwire", "class-name": "dagwire.airflow.branch.branch_dagwire_task"},
        ],
    }
