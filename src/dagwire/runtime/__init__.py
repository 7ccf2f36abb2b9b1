"""The process that Airflow launches: its channel, its three modes, and the task-side API."""
