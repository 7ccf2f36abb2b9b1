import logging
import os
import signal
import sys
import warnings

from dagwire import Context, Dag, get_client


def call_all_logging_apis():
    import structlog

    def run_task(ctx: Context):
        logging.info("root info")
        logging.basicConfig(level=logging.DEBUG, force=True)
        logging.getLogger("lib").addHandler(logging.StreamHandler())
        logging.getLogger("lib").warning("lib %s", "warning", extra={"rows": 3})
        warnings.warn("a warned line", stacklevel=1)
        ctx.log.debug("hidden")
        ctx.log.critical("ctx critical", rows=4)
        ctx.log.bind(batch=5).error("bound error")
        structlog.get_logger("mine").warning("own structlog")
        print("printed")


def log_in_namespaces():
    def run_task(ctx: Context):
        ctx.log.info("ctx")
        logging.getLogger("loud.part").debug("loud")
        logging.getLogger("other").info("other")


def log_unserializable_values():
    class BrokenRepr:
        def __repr__(self):
            raise ValueError

    def run_task(ctx: Context):
        sys.stdout.buffer.write(b"\xff\n")
        print("\ud800")
        cyclic_list = []
        cyclic_list += [cyclic_list, cyclic_list]
        ctx.log.info("odd \ud800", mean=float("nan"), data=b"\xff", big=2**70, loop=cyclic_list, broken=BrokenRepr())


def log_and_crash():
    logging.warning("at import")

    def run_task(ctx: Context):
        print("printed")
        ctx.log.info("logged")
        os.kill(os.getpid(), signal.SIGKILL)


def define_log_writer():
    def write_log_lines(ctx: Context):
        for n in range(8000):
            ctx.log.info("line", n=n)
        print("written")


def write_logs_in_callback(options, write_log_lines):
    def run_task(): ...

    options["on_success_callback"] = write_log_lines


def raise_chained_exception():
    def run_task():
        local_value = "a local"
        try:
            {}["k"]
        except KeyError as error:
            raise ValueError("outer") from error


def render_secret_in_template():
    dag = Dag("d")

    def receive_api_key(key, n): ...

    dag.task(receive_api_key, task_id="t", map_index_template="{{ key }}").partial(
        key="Bearer {{ var.value.api_key }}"
    ).expand(n=[1])
    dag.task(receive_api_key)(get_client().get_variable("api_key"), 1)
