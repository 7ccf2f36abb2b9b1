from airflow.sdk import DAG, task

with DAG("chain"):
    value = 0
    for number in range(3):
        value = task(task_id=f"t{number}")(lambda x: x + 1)(value)
