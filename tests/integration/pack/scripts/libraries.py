def serve_bundle_using_all_libraries():
    from datetime import date

    import msgspec

    from dagwire import Bundle, Context, Dag, Param

    class NoteRow(msgspec.Struct):
        day: date
        note: str = ""

    dag = Dag("d", schedule="5 4 * * 1-5", params={"n": Param(1, type="integer", minimum=1)})

    @dag.task
    def build_row(ctx: Context, day: date, text: str) -> NoteRow:
        ctx.log.bind(a=1).unbind("a").info("Making")
        return NoteRow(day, f"{text} {ctx.params['n']} {ctx.client.get_variable('note')}")

    @dag.task
    def read_row(row: NoteRow):
        return [row.day.isoformat(), row.note]

    read_row(
        build_row(
            "{{ logical_date.add(days=1) | ds }}",
            "{{ logical_date.format('MMMM') }} {{ macros.dateutil.parser.parse(ds).day }}",
        )
    )
    bundle = Bundle()
    bundle.register(dag)
    bundle.serve()


def define_cron_dag():
    from dagwire import Dag

    dag = Dag("d", schedule="5 4 * * *")


def define_environment_cron_dag():
    import os

    from dagwire import Dag

    dag = Dag("d", schedule=os.environ.get("CRON"))


def add_constant_task(dag):
    dag.task(lambda: 1, task_id="t")()


def add_templated_task(dag, template):
    dag.task(lambda day: day, task_id="t")(template)


def serve_dag(dag):
    from dagwire import Bundle

    bundle = Bundle()
    bundle.register(dag)
    bundle.serve()


def inspect_importable_libraries():
    import importlib.metadata
    import importlib.util

    from dagwire import Param

    violation = Param(type="string")._validate_value(1)
    import jsonschema

    result = [
        violation,
        jsonschema.__version__,
        importlib.util.find_spec("jinja2"),
        sorted(distribution.name for distribution in importlib.metadata.distributions()),
    ]


def clear_environment():
    import os

    os.environ.clear()


def print_compiled_files():
    import sys

    sys.addaudithook(lambda event, arguments: event == "compile" and print("compiled", arguments[1]))


def edit_private_library():
    from dagwire.optional_libraries import import_library

    with open(import_library("jinja2").__file__, "a") as file:
        file.write("\nEDITED = 1")
    result = hasattr(import_library("jinja2"), "EDITED")


def validate_param_in_spawned_child():
    import multiprocessing

    import helper

    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result = pool.apply(helper.validate_param)


def define_validation_helper():
    from dagwire import Param

    def validate_param():
        return Param(type="string")._validate_value(1)


def validate_param():
    from dagwire import Param

    Param(type="string")._validate_value(1)


def define_structlog_helper():
    def get_library_name():
        import structlog

        return structlog.__name__


def call_structlog_helper():
    import helper

    result = helper.get_library_name()
