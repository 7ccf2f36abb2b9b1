"""The stock equivalent of connections.py, and a declaration of its handler where dagwire is installed."""

import structlog
from airflow.sdk import DAG, Connection, task

with DAG("connections_stock"):

    @task
    def log_connection_uris():
        for number in range(200):
            uri = Connection.get(f"c{number}").get_uri()
            structlog.get_logger("task").info("Connecting", url=uri, dsn=uri)

    log_connection_uris()

if hasattr(task, "dagwire"):
    with DAG("connections_bundle"):

        @task.dagwire(bundle="connections")
        def log_connection_urls(): ...

        log_connection_urls()
