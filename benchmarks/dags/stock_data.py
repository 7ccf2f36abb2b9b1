from airflow.sdk import DAG, task


@task(task_id="noop")
def select_constant():
    from airflow.providers.postgres.hooks.postgres import PostgresHook

    assert PostgresHook("warehouse").get_first("select 1") == (1,)


@task(show_return_value_in_logs=False)
def create_frame():
    import pandas

    numbers = pandas.RangeIndex(1_000_000)
    return pandas.DataFrame({"id": numbers, "price": numbers / 4, "day": pandas.to_datetime(numbers % 365, unit="D")})


@task
def read_frame(frame):
    assert frame["id"].iloc[-1] == 999_999


with DAG("stock_query"):
    select_constant()
with DAG("stock_frame"):
    read_frame(create_frame())
