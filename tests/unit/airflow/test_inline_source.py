"""Tests that an inline task's function, once extracted and compiled again, behaves as it does in its module."""

import asyncio
import importlib
import inspect
import linecache
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import traceback
import typing
import zipfile
from pathlib import Path

import msgspec
import pytest

from dagwire import Context
from dagwire.airflow.inline.source import extract_body, find_name_errors
from dagwire.errors import UsageError
from dagwire.protocol.inline import InlineBody
from dagwire.runtime.inline.body import define_globals
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
MODULE_DIRECTORY = Path(__file__).with_name("inline_modules")


@pytest.fixture
def import_tasks(tmp_path, monkeypatch):
    """Return a function that imports the module `tasks` from `path`. The modules are copied to `tmp_path`."""
    shutil.copytree(MODULE_DIRECTORY, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(linecache, "cache", {})

    def import_from_path(path=tmp_path):
        monkeypatch.syspath_prepend(path)
        return importlib.import_module("tasks")

    yield import_from_path
    for name in ("tasks", "library"):
        sys.modules.pop(name, None)


@pytest.fixture
def tasks(import_tasks):
    return import_tasks()


def load_body(body):
    return define_globals(
        {"__name__": "__main__"}, msgspec.msgpack.decode(msgspec.msgpack.encode(body), type=InlineBody)
    )


def transfer_function(function, string_args=()):
    return load_body(extract_body(function, string_args))


def test_rebound_and_mutated_constants_have_their_current_values(tasks):
    assert transfer_function(tasks.read_constants)() == (20, ["eu", "us"], True)


def test_standard_library_values_are_sent(tasks):
    assert transfer_function(tasks.read_standard_values)() == tasks.STANDARD_VALUES


def test_recursive_decorated_and_lambda_helpers_are_sent(tasks):
    assert transfer_function(tasks.call_helpers)() == (True, 40, "eu", [2, 21])


def test_standard_library_names_are_imported_again(tasks):
    assert transfer_function(tasks.read_imports)() == (True, "Future")


def test_submodule_that_is_used_as_an_attribute_is_imported(tasks):
    assert extract_body(tasks.read_imports, ()).submodules == ["concurrent.futures"]


def test_annotations_are_strings_whose_dagwire_names_resolve(tasks):
    function = transfer_function(tasks.read_imports)
    assert function.__annotations__.pop("unknown") == "msgspec.Struct"
    assert typing.get_type_hints(function) == {"ctx": Context, "other": Context}


def test_stock_globals_are_defined_and_string_args_are_split_and_stripped(tasks):
    function = transfer_function(tasks.read_stock_globals, [" a ", "b\r\nc\x0cd", 1, "", ""])
    assert function() == ("__main__", "__main__", ["a", "b", "c\x0cd", "1", ""], "sys", "pickle")


def test_default_that_a_stock_task_evaluates_is_evaluated_in_the_task(tasks, monkeypatch):
    monkeypatch.setenv("INLINE_DEFAULT", "from the task")
    assert transfer_function(tasks.read_defaults)() == ("from the task", 20)


def test_default_that_cannot_be_sent_is_rejected(tasks):
    with pytest.raises(UsageError, match="default for 'lock' refers to an object of type lock"):
        extract_body(tasks.use_lock_default, ())


def test_unsendable_names_have_no_effect_unless_they_are_read(tasks):
    assert transfer_function(tasks.read_name)("other") == 1


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("LOCK", "an object of type lock. Create it inside"),
        ("msgspec", "the module msgspec, outside the standard library. Import it inside"),
        ("Settings", "the class Settings. Define or import it inside"),
        ("get_limit", "a function of the module library. Import it inside"),
    ],
)
def test_reading_an_unsendable_name_raises_its_cause_and_remedy(tasks, name, cause):
    with pytest.raises(NameError, match=rf"read_name\(\) at .*tasks.py:\d+ uses the name '{name}'.*{cause}"):
        transfer_function(tasks.read_name)(name)


def test_shadowed_builtin_is_the_builtin(tasks):
    assert transfer_function(tasks.read_name)("max") is max


def test_shadowed_builtin_that_a_helper_also_reads_raises_an_error(tasks):
    with pytest.raises(NameError, match=r"'format' is a builtin in compare_formats.*Rename that global"):
        transfer_function(tasks.compare_formats)()


def test_each_unsendable_name_is_listed(tasks):
    names = [error.split("'")[1] for error in find_name_errors(tasks.read_name)]
    assert names == ["LOCK", "Settings", "get_limit", "msgspec"]


@pytest.mark.parametrize("name", ["assign_global", "read_imports", "call_helpers", "read_stock_globals"])
def test_assigned_annotation_and_sendable_names_are_not_listed(tasks, name):
    assert find_name_errors(getattr(tasks, name)) == []


def test_global_assignment_replaces_an_unsendable_name(tasks):
    assert transfer_function(tasks.assign_global)() == 1


def test_wrapper_from_another_module_keeps_its_own_globals(tasks):
    assert transfer_function(tasks.get_decorated_limit)() == (21, "library")


def test_wrapper_keeps_the_signature_of_the_wrapped_function(tasks):
    assert str(inspect.signature(transfer_function(tasks.get_decorated_limit))) == "(offset=1)"


def test_task_decorator_is_removed_and_the_name_denotes_the_function(tasks):
    assert transfer_function(tasks.count_down.function)() == [3, 2, 1]


@pytest.mark.parametrize("blank_line", ["", "          \n"])
def test_strings_of_the_task_function_are_dedented_as_in_a_stock_task(import_tasks, tmp_path, blank_line):
    path = tmp_path / "tasks.py"
    path.write_text(path.read_text().replace("{name}\n", f"{{name}}\n{blank_line}"))
    function, stock_globals = import_tasks().create_indented_function(), {}
    exec(textwrap.dedent(inspect.getsource(function)), stock_globals)
    assert transfer_function(function)() == stock_globals["get_texts"]() != function()


def test_string_line_that_a_stock_decorator_drops_is_logged(tasks, caplog):
    function = tasks.create_nested_function()
    for sent_function in (function, tasks.create_indented_function()):
        extract_body(sent_function, ())
    locations = [message.partition(" starts with '#'")[0] for message in caplog.messages]
    assert locations == [f"{tasks.__file__}:{function.__code__.co_firstlineno + 5}"]


def test_function_that_cannot_be_dedented_keeps_its_strings_and_is_defined_at_the_top_level(tasks):
    text = "first\n        # indented\nsecond"
    assert transfer_function(tasks.create_nested_function())() == (text, "get_text.<locals>.Row")


def test_closure_variables_are_shared_between_functions(tasks):
    assert transfer_function(tasks.create_closure(5))() == (5, 6)


def test_reading_an_unsendable_closure_variable_raises_its_cause(tasks):
    with pytest.raises(NameError, match=r"uses the name 'lock'.*an object of type lock"):
        transfer_function(tasks.create_closure(5))(uses_lock=True)


def test_coroutine_function_is_sent(tasks):
    assert asyncio.run(transfer_function(tasks.await_limit)()) == 20


def format_last_frame(function):
    with pytest.raises(ZeroDivisionError) as raised:
        function()
    return traceback.format_tb(raised.tb)[-1]


def test_traceback_has_the_original_path_line_and_columns_without_the_file(tasks):
    expected_text = format_last_frame(tasks.create_failing_function())
    body = extract_body(tasks.create_failing_function(), ())
    os.remove(tasks.__file__)
    linecache.clearcache()
    assert format_last_frame(load_body(body)) == expected_text


@pytest.mark.parametrize(
    "encode_source",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"# coding: latin-1\n\x0c\n{text}".encode("latin-1"),
        lambda text: text.replace("    ", "\t").encode(),
    ],
    ids=["bom-crlf", "cookie-form-feed", "tabs"],
)
@pytest.mark.parametrize("is_zipped", [False, True])
def test_source_encodings_give_the_imported_result(import_tasks, tmp_path, encode_source, is_zipped):
    (tmp_path / "tasks.py").write_bytes(encode_source((MODULE_DIRECTORY / "tasks.py").read_text()))
    with zipfile.ZipFile(tmp_path / "dags.zip", "w") as archive:
        for name in ("tasks.py", "library.py"):
            archive.write(tmp_path / name, name)
    function = import_tasks(tmp_path / "dags.zip" if is_zipped else tmp_path).create_nested_function()
    assert transfer_function(function)()[0] == function()[0]


@pytest.mark.parametrize("replacement", ["return LIMIT, REGIONS, None", "return (", "\n    return LIMIT"])
def test_function_that_changed_after_the_import_is_rejected(tasks, replacement):
    path = Path(tasks.__file__)
    path.write_text(path.read_text().replace("return LIMIT, REGIONS, SAME_REGIONS is REGIONS", replacement))
    with pytest.raises(UsageError, match=r"tasks\.py has changed since it was imported"):
        extract_body(tasks.read_constants, ())


def test_function_without_source_is_rejected():
    with pytest.raises(UsageError, match="cannot be read from <generated>"):
        extract_body(eval(compile("lambda: 1", "<generated>", "eval")), ())


def test_unsupported_syntax_is_reported_with_its_line_and_the_python_version(tasks):
    body = extract_body(tasks.read_constants, ())
    body.sources[tasks.__file__] = body.sources[tasks.__file__].replace("SAME_REGIONS is REGIONS", "?")
    line = tasks.read_constants.__code__.co_firstlineno + 1
    with pytest.raises(UsageError, match=rf"tasks.py:{line} has syntax that Python 3.{sys.version_info.minor},"):
        load_body(body)()


def test_import_that_the_environment_lacks_fails_only_on_access(tasks):
    body = extract_body(tasks.read_name, ())
    body.modules[0].imports["LOCK"] = "typing", "NewerName"
    function = load_body(body)
    with pytest.raises(NameError, match="'LOCK' cannot be imported in the task's environment"):
        function("LOCK")


def test_multiprocessing_runs_helpers_with_each_start_method_and_the_script_is_removed(tmp_path):
    (tmp_path / "dag_file.py").write_text(SCRIPTS.map_with_each_start_method())
    with tempfile.TemporaryDirectory() as temporary_directory:  # `tmp_path` is too long for the fork server's socket
        environment = os.environ | {"TMPDIR": temporary_directory}
        output = subprocess.check_output([sys.executable, "dag_file.py"], cwd=tmp_path, env=environment, timeout=120)
        remaining_names = os.listdir(temporary_directory)
    assert output == b"[[3, 6, -1], [3, 6, -1], [3, 6, -1]] script.py\n"
    assert remaining_names == []
