"""A secrets backend that blocks on the Variable `blocking`."""

import time

from airflow.secrets.local_filesystem import LocalFilesystemBackend


class BlockingBackend(LocalFilesystemBackend):
    def get_variable(self, key, **options):
        time.sleep(300 if key == "blocking" else 0)
        return super().get_variable(key, **options)
