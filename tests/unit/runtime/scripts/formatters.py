import logging
import queue
import sys

import structlog

from dagwire import Context


def define_redacting_formatters():
    import logging.config
    import logging.handlers

    def redact_card_number(text):
        return text.replace("4111-1111", "[card]")

    class RecordFormatter(logging.Formatter):
        def format(self, record):
            return redact_card_number(super().format(record))

    class MessageFormatter(logging.Formatter):
        def formatMessage(self, record):
            return redact_card_number(super().formatMessage(record))

        def formatException(self, info):
            return redact_card_number(super().formatException(info))

    def make_console_handler(formatter=None, level=0):
        handler = logging.StreamHandler()
        handler.setFormatter(formatter)
        handler.setLevel(level)
        return handler

    root, log = logging.root, logging.getLogger("app.part")


def log_card_number(log):
    def run_task():
        try:
            raise ValueError("refused 4111-1111")
        except ValueError:
            log.warning("paid %s", "4111-1111", extra={"card": "4111-1111"}, exc_info=True)


def add_two_handlers(log, make_console_handler, root, MessageFormatter):
    log.addHandler(make_console_handler(logging.Formatter("%(name)s %(message)s")))
    root.addHandler(make_console_handler(MessageFormatter()))


def force_basic_config(log, make_console_handler, RecordFormatter):
    log.addHandler(make_console_handler(RecordFormatter()))
    logging.basicConfig(force=True)


def apply_dict_config(RecordFormatter):
    logging.config.dictConfig(
        {
            "version": 1,
            "disable_existing_loggers": False,
            "formatters": {"f": {"()": RecordFormatter}},
            "handlers": {"h": {"class": "logging.StreamHandler", "formatter": "f", "stream": "ext://sys.stdout"}},
            "loggers": {"app": {"handlers": ["h"]}},
        }
    )


def start_queue_listener(make_console_handler, RecordFormatter, root, options):
    record_queue = queue.Queue()
    listener = logging.handlers.QueueListener(record_queue, make_console_handler(RecordFormatter()))
    listener.start()
    root.addHandler(logging.handlers.QueueHandler(record_queue))
    options["on_success_callback"] = lambda _: listener.stop()


def set_format_string(log):
    logging.basicConfig(format="%(name)s says %(message).4s", level="DEBUG")
    log.debug("unseen")


def add_filtered_handler(make_console_handler, log):
    handler = make_console_handler(level=logging.WARNING)
    handler.addFilter(lambda record: "private" not in record.msg)
    log.addHandler(handler)

    def run_task():
        log.info("low")
        log.error("private")
        log.error("kept")
        logging.info("elsewhere")


def define_structlog_processors():
    import structlog

    def drop_sensitive_fields(_, __, entry):
        if entry["event"] == "noise":
            raise structlog.DropEvent
        entry.pop("card", None)
        return entry

    renderer = structlog.processors.JSONRenderer()

    def run_task(ctx: Context):
        for name, logger in {
            "plain": ctx.log,
            "bound": ctx.log.bind(card="4111-1111"),
            "unbound": ctx.log.bind(a=1).unbind("a"),
            "direct": structlog.get_logger(),
        }.items():
            logger.warning(f"paid {name}", card="4111-1111", rows=3)
            logger.warning("noise")


def add_processor_formatter(renderer, drop_sensitive_fields, root, make_console_handler):
    formatter = structlog.stdlib.ProcessorFormatter(
        lambda *arguments: renderer(None, "", drop_sensitive_fields(*arguments))
    )
    root.addHandler(handler := make_console_handler(formatter))
    handler.addFilter(lambda record: record.msg["event"] != "noise")
    structlog.configure([formatter.wrap_for_formatter], logger_factory=structlog.stdlib.LoggerFactory())


def log_with_frozen_time():
    import freezegun

    def run_task(ctx: Context):
        with freezegun.freeze_time("2001-02-03"):
            import datetime

            ctx.log.bind(at=datetime.datetime.now()).info("frozen")
        raise ExceptionGroup("both", [ValueError(1), KeyError(2)])

    import atexit

    atexit.register(lambda: print("structlog" in sys.modules))
