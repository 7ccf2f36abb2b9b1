def get_six_version():
    import six

    result = six.__version__


def define_tool_module():
    import space.one  # noqa: F401

    def main():
        print("tool ran")


def inspect_installed_layout():
    import subprocess
    import sys
    from importlib import metadata, resources

    import sibling
    import space.one
    import space.two

    def run_shell_command(command):
        return subprocess.check_output(command, shell=True, text=True).strip()

    result = [
        space.one.N,
        space.two.N,
        sibling.N,
        sys.hooked,
        resources.files("shop").joinpath("data/text.txt").read_text(),
        metadata.version("shop"),
        metadata.entry_points(group="plugins")["first"].value,
        run_shell_command("shop-tool"),
        run_shell_command("echo select 1 | sqlformat -k upper -"),
    ]


def set_up_native_extension():
    from setuptools import Extension, setup

    setup(name="native-part", version="1", ext_modules=[Extension("n", ["n.c"])])


def delay_module_import():
    import time

    time.sleep(0.3)


def modify_source_at_import():
    with open(__file__, "a") as file:
        file.write("\nTOUCHED = 1")


def is_module_modified():
    import lib

    result = hasattr(lib, "TOUCHED")


def define_dag_with_date_argument(Dag, date):
    dag = Dag("d")
    dag.task(lambda x: x, task_id="t")(date.today())


def define_dag_with_set_order(Dag):
    dag = Dag("d")
    dag.task(lambda x: x, task_id="t")(list({"a", "b", "c", "d"}))


def define_dag_with_function_argument(Dag):
    dag = Dag("d")
    dag.task(lambda x: x, task_id="t")(lambda: 1)


def define_dag_module(dag_id):
    from dagwire import Dag

    dag = Dag(dag_id)
    dag.task(lambda: open("/nowhere/ran", "w"), task_id="t")()  # noqa: SIM115


def add_empty_tasks(dag):
    for index in range(100):
        dag.empty(f"e{index}")


def serve_dag_modules(dag):
    from dags import big, small

    from dagwire import Bundle

    bundle = Bundle()
    bundle.register(dag, big.dag, small.dag)
    bundle.serve()
