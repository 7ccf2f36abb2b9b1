"""Tests that user-defined formatters, filters and processors are applied to task log records."""

import json
import logging
import sys

import pytest
import structlog

from dagwire import Context
from dagwire.testing import Kit
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

PRELUDE = SCRIPTS.define_redacting_formatters()
LOG_CARD_SOURCE = SCRIPTS.log_card_number()
SETUPS = [
    "root.addHandler(make_console_handler(RecordFormatter()))",
    "logging.getLogger('app').addHandler(make_console_handler(MessageFormatter()))",
    "root.handlers[0].setFormatter(RecordFormatter())",
    "logging.basicConfig(handlers=[make_console_handler(MessageFormatter())])",
    SCRIPTS.add_two_handlers(),
    SCRIPTS.force_basic_config(),
    SCRIPTS.apply_dict_config(),
    "root.addHandler(logging.handlers.MemoryHandler(1, target=make_console_handler(RecordFormatter())))",
    SCRIPTS.start_queue_listener(),
]


@pytest.mark.parametrize("setup", SETUPS)
def test_redacting_formatter_is_applied_once_to_all_log_output(run, setup):
    transcript = run(PRELUDE + setup + "\n" + LOG_CARD_SOURCE)
    record = transcript.get_record("paid [card]")
    assert record["level"] == "warning"
    assert "refused [card]" in record["event"]
    assert "4111-1111" not in json.dumps(transcript.records) + transcript.text


def test_format_string_is_applied_and_the_airflow_log_level_is_preserved(run):
    setup = SCRIPTS.set_format_string()
    transcript = run(PRELUDE + setup + "\n" + LOG_CARD_SOURCE)
    record = transcript.get_record("says")
    assert record["event"] == "app.part says paid"
    assert "card" not in record
    assert "unseen" not in transcript.text
    assert record["exception"][0]["exc_type"] == "ValueError"


def test_records_rejected_by_a_console_handler_are_not_logged(run):
    source = SCRIPTS.add_filtered_handler()
    events = [record["event"] for record in run(PRELUDE + source).records if not record["logger"].startswith("dagwire")]
    assert events == ["kept", "elsewhere"]


PROCESSORS = SCRIPTS.define_structlog_processors()
CONFIGURATIONS = [
    "structlog.configure([drop_sensitive_fields])",
    "if not structlog.is_configured(): structlog.configure([structlog.stdlib.filter_by_level, drop_sensitive_fields, renderer])",
    "structlog.get_config()['processors'].insert(-1, drop_sensitive_fields)",
    "structlog.configure([drop_sensitive_fields, renderer], logger_factory=structlog.stdlib.LoggerFactory())",
    SCRIPTS.add_processor_formatter(),
]


@pytest.mark.parametrize("configuration", CONFIGURATIONS)
def test_structlog_processors_are_applied_to_every_logger(run, configuration):
    transcript = run(PRELUDE + PROCESSORS + configuration)
    for name in ("plain", "bound", "unbound", "direct"):
        record = transcript.get_record(f"paid {name}")
        assert record["level"] == "warning"
        assert "rows" in json.dumps(record)
    assert "4111-1111" not in json.dumps(transcript.records) + transcript.text
    assert "noise" not in transcript.text


def test_records_and_exceptions_are_logged_under_frozen_time_without_importing_structlog(run):
    source = SCRIPTS.log_with_frozen_time()
    transcript = run(source)
    record = transcript.get_record("frozen")
    assert record["at"] == "2001-02-03 00:00:00"
    assert not record["timestamp"].startswith("2001")
    assert len(transcript.get_record("failed")["exception"][0]["exceptions"]) == 2
    assert transcript.stdout == "False\n"


def test_exception_stacks_match_the_structlog_format():
    from dagwire.runtime.log.records import build_exception_stacks

    def raise_syntax_error_at_depth(depth):
        return raise_syntax_error_at_depth(depth - 1) if depth else compile("def (", "<text>", "exec")

    try:
        try:
            raise_syntax_error_at_depth(120)
        except SyntaxError as error:
            error.add_note("a note")
            raise ExceptionGroup("group", [ValueError("member")]) from error
    except ExceptionGroup as group:
        expected = structlog.tracebacks.ExceptionDictTransformer(show_locals=False, max_frames=100)(sys.exc_info())
        assert build_exception_stacks(group, group.__traceback__) == expected


def test_kit_applies_formatters_and_processors():
    class RedactingFormatter(logging.Formatter):
        def format(self, record):
            return super().format(record).replace("4111-1111", "[card]")

    def log_payment(ctx: Context):
        log.warning("paid %s", "4111-1111", extra={"card": "4111-1111"})
        ctx.log.bind(card="4111-1111").info("sent", rows=3)

    log, handler = logging.getLogger("payments"), logging.StreamHandler()
    handler.setFormatter(RedactingFormatter())
    log.addHandler(handler)
    structlog.configure([lambda _, __, entry: {name: entry[name] for name in entry if name != "card"}])
    try:
        logs = Kit().call(log_payment).logs
    finally:
        structlog.reset_defaults()
        log.removeHandler(handler)
    entries = [(log_entry.event, log_entry.fields) for log_entry in logs if log_entry.logger != "dagwire"]
    assert entries == [("paid [card]", {}), ("sent", {"rows": 3})]
