# /// script
# requires-python = ">=3.11"
# dependencies = ["humanize>=4"]
# ///
"""A native Dag, and the bodies of a stock Dag's stubs. Airflow's own environment has no `humanize`."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import humanize

from dagwire import Bundle, Context, Dag, TaskHandler


@dataclass
class Order:
    day: date
    amount: Decimal


dag = Dag("orders", description="Adds up the orders, and says the total in words")


@dag.task(retries=2)
async def extract(ctx: Context) -> list[Order]:
    count = int(await ctx.aclient.get_variable("order_count", default="3"))
    ctx.log.info("Fetching orders", count=count)
    return [Order(date(2026, 1, day + 1), Decimal("450000.50") * (day + 1)) for day in range(count)]


@dag.task
def add_up(orders: list[Order]) -> Decimal:
    return sum((order.amount for order in orders), Decimal())


@dag.task
def report(total: Decimal, currency: str) -> str:
    return f"{humanize.intword(total)} {currency}"


report(add_up(extract().output).output, currency="EUR")


def describe(size: int, binary: bool) -> dict[str, str]:
    """Runs when the stock Dag in examples/stock reaches its stub `describe`."""
    return {"size": humanize.naturalsize(size, binary=binary), "bytes": humanize.intcomma(size)}


bundle = Bundle()
bundle.register(dag, TaskHandler("disk_report", "describe", describe))

if __name__ == "__main__":
    bundle.serve()
