"""Testing tasks and Dags with no Airflow. With pytest, the fixture `dagwire_kit` provides a new Kit."""

from dagwire.testing.kit import Kit
from dagwire.testing.results import LogRecord, RunResult, TaskResult

__all__ = ["Kit", "LogRecord", "RunResult", "TaskResult"]
