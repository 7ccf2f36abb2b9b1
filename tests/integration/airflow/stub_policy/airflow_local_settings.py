from datetime import timedelta


def task_policy(task):
    if task.queue == "moved_by_policy":
        task.queue, task.execution_timeout = "dagwire", timedelta(hours=1)
