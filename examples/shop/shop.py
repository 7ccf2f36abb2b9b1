"""Each day's orders go from the shop's API to Parquet on S3, and from there into PostgreSQL.

It needs the Variable `lake_bucket` and four Connections: `shop_api` (http), `lake` (aws), `warehouse` (postgres), and
`slack` (http, with `https://hooks.slack.com/services` as its host and the rest of the webhook as its password).
Heavy imports are inside the tasks, so that a parse does not pay for them.
"""

from datetime import date
from typing import Any

from dagwire import Bundle, Context, Dag, storage_path

CREATE_TABLE = """
CREATE TABLE IF NOT EXISTS orders (day date, id bigint, customer text, amount_cents bigint, PRIMARY KEY (day, id))
"""


def tell_the_team(ctx: Context) -> None:
    import httpx

    webhook, ti = ctx.client.get_connection("slack"), ctx.ti
    text = f":red_circle: {ti.dag_id}.{ti.task_id} failed with {type(ctx.exception).__name__}. <{ti.log_url}|Log>"
    with httpx.Client(**webhook.http_options()) as slack:
        slack.post(f"/{webhook.password}", json={"text": text}).raise_for_status()


dag = Dag("shop_orders", schedule="@daily", default_args={"on_failure_callback": tell_the_team}, tags=["elt"])


@dag.task(execution_timeout=900)
def extract(ctx: Context, day: date, bucket: str) -> str:
    """Only the file's address goes through XCom."""
    import httpx
    import pyarrow as pa
    import pyarrow.parquet as pq

    orders, page = [], 1
    with httpx.Client(**ctx.client.get_connection("shop_api").http_options()) as api:
        while page:
            answer = api.get("/v1/orders", params={"day": str(day), "page": page}).raise_for_status().json()
            orders += answer["orders"]
            page = answer["next_page"]

    schema = pa.schema({"id": pa.int64(), "customer": pa.string(), "amount_cents": pa.int64()})
    path = storage_path(f"s3://{bucket}/orders/day={day}/orders.parquet", conn_id="lake")
    with path.open("wb") as file:
        pq.write_table(pa.Table.from_pylist(orders, schema), file)
    ctx.log.info("Extracted", orders=len(orders))
    return str(path)


@dag.task(retries=2)
def load(ctx: Context, day: date, address: str) -> int:
    """One transaction replaces the day, so a second run doubles nothing."""
    import psycopg
    import pyarrow.parquet as pq

    with storage_path(address, conn_id="lake").open("rb") as file:
        orders = pq.read_table(file).to_pylist()

    with psycopg.connect(ctx.client.get_connection("warehouse").dsn()) as warehouse:
        warehouse.execute(CREATE_TABLE)
        warehouse.execute("DELETE FROM orders WHERE day = %s", [day])
        with warehouse.cursor().copy("COPY orders (day, id, customer, amount_cents) FROM STDIN") as copy:
            for order in orders:
                copy.write_row([day, order["id"], order["customer"], order["amount_cents"]])
    return len(orders)


day: Any = "{{ ds }}"  # text to a type checker, and a date once it is rendered
load(day, extract(day, "{{ var.value.lake_bucket }}").output)

bundle = Bundle()
bundle.register(dag)

if __name__ == "__main__":
    bundle.serve()
