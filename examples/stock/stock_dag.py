"""An ordinary Airflow Dag, one of whose tasks runs in the bundle made from examples/orders."""

from airflow.sdk import dag, task


@dag
def disk_report():
    @task
    def measure() -> int:
        return 3_500_000_000

    @task.stub(queue="dagwire")
    def describe(size: int, binary: bool) -> dict[str, str]: ...

    @task
    def announce(size: str) -> str:
        return f"The disk holds {size}"

    announce(describe(measure(), binary=True)["size"])


disk_report()
