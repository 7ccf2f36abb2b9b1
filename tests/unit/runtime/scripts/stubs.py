from dataclasses import dataclass
from datetime import date

from dagwire import Context, Dag, TaskHandler


def define_record_classes():
    import msgspec

    @dataclass
    class Order:
        order_id: int
        day: date | None = None

    class Query(msgspec.Struct):
        max_rows: int = msgspec.field(name="LIMIT", default=10)


def register_handlers(Query, bundle):
    def bind_positional_arguments(ctx: Context, count: int, untyped="x"):
        print("ran")

    def bind_named_arguments(query: Query): ...

    dag = Dag("native")
    dag.empty("e")
    bundle.register(
        TaskHandler("b", "z", bind_positional_arguments),
        TaskHandler("a", "y", bind_named_arguments),
        TaskHandler("b", "x", lambda: 0),
    )
