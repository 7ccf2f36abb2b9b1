def import_context():
    from dagwire import Context

    def run_task(row_count: int, ctx: Context): ...


def import_alias_in_optional_string():
    from typing import Optional

    import dagwire as dw

    def run_task(ctx: "Optional[dw.Context]" = None): ...  # noqa: UP045


def import_under_type_checking():
    from typing import TYPE_CHECKING

    if TYPE_CHECKING:
        from dagwire import Context

    def run_task(ctx: "Context | None"): ...


def omit_import(Context, pandas):
    def run_task(frame: "pandas.DataFrame", ctx: "Context"): ...


def import_airflows_context():
    from typing import TYPE_CHECKING

    if TYPE_CHECKING:
        from airflow.sdk import Context

    def run_task(ctx: "Context"): ...


def import_other_context():
    from decimal import Context

    def run_task(ctx: Context, other: "Context"): ...


def annotate_containers():
    from dagwire import Context

    def run_task(contexts: "list[Context]", **kwargs: Context): ...
