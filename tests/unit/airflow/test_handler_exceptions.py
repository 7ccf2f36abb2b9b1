"""Tests of `rebuild_exception` on handler exceptions that a bundle process serialized."""

import json
import subprocess
import sys
import types

import msgspec
import pydantic
import pytest

from dagwire.airflow.execution.handler_exceptions import rebuild_exception
from dagwire.protocol.outcomes import RaisedException
from tests.support.peer import build_startup, run_bundle
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
CASE_NAMES = [
    "file",
    "json",
    "process",
    "unicode",
    "pydantic",
    "subclass",
    "late",
    "control flow",
    "unprintable",
    "secret",
]


@pytest.fixture(scope="module")
def exception_group(tmp_path_factory):
    path = tmp_path_factory.mktemp("raised") / "app.py"
    path.write_text(SCRIPTS.serve_failing_bundle())
    host = {"settings": {}, "relays": True, "operator": {"function": "t", "params": {}}}
    transcript = run_bundle([sys.executable, "-m", "dagwire.runtime", str(path)], build_startup() | {"host": host})
    return msgspec.convert(transcript.outcome["exception"], RaisedException)


@pytest.fixture
def exceptions_by_name(exception_group):
    return dict(zip(CASE_NAMES, exception_group.members, strict=True))


def test_importable_exception_is_rebuilt_with_its_message_and_attributes(exceptions_by_name):
    file_error, json_error, process_error = (rebuild_exception(exceptions_by_name[name]) for name in CASE_NAMES[:3])
    assert type(file_error) is FileNotFoundError
    assert file_error.errno == 2
    assert file_error.filename == "/absent"
    assert str(file_error) == "[Errno 2] No such file or directory: '/absent'"
    assert type(json_error) is json.JSONDecodeError
    assert json_error.colno == 2
    assert type(process_error) is subprocess.CalledProcessError
    assert process_error.returncode == 1


def test_rebuilt_exception_group_preserves_its_members(exception_group):
    error = rebuild_exception(exception_group)
    assert type(error) is ExceptionGroup
    assert type(error.exceptions[0]) is FileNotFoundError


@pytest.mark.parametrize(
    ("name", "expected_class", "text"),
    [("unicode", UnicodeDecodeError, "byte 0xff"), ("pydantic", pydantic.ValidationError, "valid integer")],
)
def test_unconstructible_exception_is_an_instance_of_its_original_class(exceptions_by_name, name, expected_class, text):
    error = rebuild_exception(exceptions_by_name[name])
    assert isinstance(error, expected_class)
    assert isinstance(error, ValueError)
    assert text in str(error)
    assert type(error) in [expected_class]
    assert type(error) not in [ValueError]


def test_exception_class_defined_in_the_bundle_preserves_its_name_and_bases(exceptions_by_name):
    error = rebuild_exception(exceptions_by_name["subclass"])
    assert type(error).__name__ == "OnlyInBundle"
    assert str(error) == "code 7"
    assert error.code == 7
    assert isinstance(error, KeyError)
    assert isinstance(error, OSError)
    assert type(error) not in [KeyError]
    assert isinstance(rebuild_exception(exceptions_by_name["unprintable"]), ValueError)


def test_rebuilt_exception_imports_no_module_and_matches_a_class_imported_later(
    exceptions_by_name, tmp_path, monkeypatch
):
    (tmp_path / "not_imported_yet.py").write_text("class NotImportedYet(Exception): pass")
    monkeypatch.syspath_prepend(tmp_path)
    error = rebuild_exception(exceptions_by_name["late"])
    assert "not_imported_yet" not in sys.modules
    assert isinstance(error, __import__("not_imported_yet").NotImportedYet)
    del sys.modules["not_imported_yet"]


def test_exception_is_never_rebuilt_as_an_airflow_control_flow_exception(exceptions_by_name, monkeypatch):
    module = types.ModuleType("airflow.made_up")
    module.TaskDeferred = type("TaskDeferred", (Exception,), {"__module__": module.__name__})
    monkeypatch.setitem(sys.modules, module.__name__, module)
    assert not isinstance(rebuild_exception(exceptions_by_name["control flow"]), module.TaskDeferred)


def test_rebuilt_exception_inherits_from_the_required_base_class(exceptions_by_name):
    class NoRetryError(Exception):
        pass

    error = rebuild_exception(exceptions_by_name["file"], NoRetryError)
    assert issubclass(type(error), NoRetryError)
    assert issubclass(type(error), FileNotFoundError)


def test_secrets_are_masked_in_the_message_arguments_attributes_and_cause(exceptions_by_name):
    error = rebuild_exception(exceptions_by_name["secret"])
    assert error.args == ("login *** failed",)
    assert error.options == {"password": "***"}
    assert error.token == "***"
    assert error.url == "https://***@host"
    assert error.__cause__.args == ("***",)
    assert "made-up-secret" not in repr(exceptions_by_name["secret"])
