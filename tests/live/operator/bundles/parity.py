"""The handlers for the parity Dags. The strings "airflow" and "dag" match the heuristic of Dag file discovery."""

import inspect

import bodies

from dagwire import Bundle, TaskHandler

bundle = Bundle()
for name, function in inspect.getmembers(bodies, inspect.isfunction):
    bundle.register(TaskHandler("*", name, function))
if __name__ == "__main__":
    bundle.serve()
