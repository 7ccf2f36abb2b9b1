"""Checks of the operator's options and outcomes that need Airflow but no database.

The only argument is a directory with the bundle `app`. Prints each check's traceback by name, or null if it passes.
"""

import copy
import json
import os
import signal
import sys
import time
import traceback
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from subprocess import CalledProcessError
from types import SimpleNamespace
from unittest.mock import patch

from airflow.providers.standard.hooks.package_index import PackageIndexHook
from airflow.providers.standard.operators.python import ExternalPythonOperator, PythonVirtualenvOperator
from airflow.sdk import DAG, TaskGroup, setup, task, teardown
from airflow.sdk.execution_time import task_runner
from airflow.serialization import serialized_objects

from dagwire import Context, clock
from dagwire.airflow import DagwireBranchOperator, DagwireOperator
from dagwire.airflow.adapter.exceptions import AirflowException, AirflowSkipException
from dagwire.airflow.execution.outcome import OutcomeCollector
from dagwire.airflow.execution.process import OperatorProcess
from dagwire.airflow.inline import options as inline_options
from dagwire.airflow.inline.options import RuntimeOptionError, build_environment_spec, list_environment_specs
from dagwire.airflow.inline.preloading import build_preload_request
from dagwire.airflow.policy import task_policy
from dagwire.errors import DagError
from dagwire.host.bundle_file import BundleFile
from dagwire.protocol import outcomes
from dagwire.protocol.message import encode_request

DIRECTORY = Path(sys.argv[1])
BUNDLE = str(DIRECTORY / "app")
PASSWORD = "literal-password"
INDEX_URL = f"http://ada:{PASSWORD}@127.0.0.1:1/simple"
SERIALIZER = getattr(serialized_objects, "DagSerialization", None) or serialized_objects.SerializedDAG


def double(number=1):
    return number * 2


def declare_double(number): ...


def generate_rows():
    yield 1


@contextmanager
def expect_error(error_class, text):
    try:
        yield
    except error_class as error:
        message = "\n".join([str(error), *getattr(error, "__notes__", ())])
    else:
        raise AssertionError(f"{error_class.__name__} was not raised")
    assert text in message, message


def create_dag(**options):
    return DAG("sales", template_searchpath=[str(DIRECTORY)], **options)


def create_operator(operator_class=DagwireOperator, default_args=None, **options):
    dag = create_dag(default_args=default_args or {})
    return operator_class(task_id="double", dag=dag, **{"python_callable": double} | options)


def unmap_task(mapped_task):
    return mapped_task.unmap({"op_kwargs": {"number": 1}})


def check_attributes_equal_those_of_the_stock_operators():
    shared_names = (
        "serializer string_args expect_airflow inherit_env skip_on_exit_code show_return_value_in_logs".split()
    )
    virtualenv_names = """requirements python_version system_site_packages pip_install_options index_urls
        index_urls_from_connection_ids venv_cache_path""".split()
    for stock_class, names, options in [
        (PythonVirtualenvOperator, virtualenv_names, {}),
        (
            PythonVirtualenvOperator,
            virtualenv_names,
            {"requirements": "alpha", "index_urls": "a", "serializer": "dill"},
        ),
        (PythonVirtualenvOperator, virtualenv_names, {"requirements": iter(()), "index_urls_from_connection_ids": "a"}),
        (PythonVirtualenvOperator, virtualenv_names, {"templates_exts": [".sql"], "skip_on_exit_code": 0}),
        (ExternalPythonOperator, ["python", "expect_pendulum"], {"python": sys.executable, "string_args": ["a"]}),
    ]:
        actual, expected = (
            {
                name: getattr(create_operator(operator_class, **options), name)
                for name in [*shared_names, *names, "template_ext"]
            }
            for operator_class in (DagwireOperator, stock_class)
        )
        assert actual == expected, (actual, expected)
        assert set(stock_class.template_fields) <= set(DagwireOperator.template_fields)


def check_invalid_values_raise_the_stock_exception_classes():
    for stock_class, error_class, options, text in [
        (PythonVirtualenvOperator, ValueError, {"python_callable": lambda: 1}, "not a named Python function"),
        (PythonVirtualenvOperator, ValueError, {"python_callable": print}, "not a named Python function"),
        (PythonVirtualenvOperator, ValueError, {"python_callable": generate_rows}, "is a generator function"),
        (PythonVirtualenvOperator, AirflowException, {"python_version": 3.12}, "python_version"),
        (PythonVirtualenvOperator, AirflowException, {"serializer": "json"}, "serializer='json' is not one of"),
        (ExternalPythonOperator, ValueError, {"python": None}, "python=None must be"),
        (ExternalPythonOperator, ValueError, {"python": ""}, "python='' must be"),
    ]:
        with expect_error(error_class, ""):
            create_operator(stock_class, **options)
        with expect_error(error_class, text):
            create_operator(DagwireOperator, **options)


def check_contradictory_options_are_refused():
    for options, text in [
        ({"bundle": BUNDLE, "requirements": ["alpha"]}, "requirements= cannot be combined with bundle="),
        ({"bundle": BUNDLE, "string_args": ["a"]}, "string_args= cannot be combined with bundle="),
        ({"python": "/bin/python", "project": "."}, "project= cannot be combined with python="),
        ({"python": "/bin/python", "python_version": "3.12"}, "python_version= cannot be combined with python="),
        ({"project": ".", "system_site_packages": True}, "system_site_packages= cannot be combined with project="),
        ({"handler": "other"}, "handler= names a handler of a bundle"),
        ({"default_args": {"python": "/bin/python", "requirements": ["alpha"]}}, "default_args set both"),
    ]:
        with expect_error(DagError, f"Dag 'sales', task 'double': {text}"):
            create_operator(**options)
        with expect_error(DagError, text), create_dag():
            task.dagwire(**options)(double).expand(number=[1])


def check_options_without_an_effect_are_accepted():
    operator = create_operator(python="/bin/python", requirements=[], expect_pendulum=True)
    assert operator.python == "/bin/python"
    assert create_operator(project=".", system_site_packages=False).project == "."


def check_explicit_options_select_among_default_args():
    requirements = ["alpha"]
    defaults = {"python": "/bin/python", "requirements": requirements, "index_urls": ["a"], "bundle": BUNDLE}
    for options, expected in [
        ({"requirements": requirements}, (("alpha",), None, ("a",))),
        ({"python_version": "3.12"}, (("alpha",), None, ("a",))),
        ({"python": "/bin/python"}, ((), "/bin/python", None)),
    ]:
        with create_dag(default_args=defaults):
            decorated = task.dagwire(**options)(double)
            plain_task, mapped_task = decorated().operator, decorated.expand(number=[1]).operator
        specs = [build_environment_spec(plain_task), build_environment_spec(unmap_task(mapped_task))]
        for spec in specs + list_environment_specs(mapped_task):
            assert (spec.requirements, spec.python, spec.index_urls) == expected, spec


def check_inline_default_args_do_not_affect_a_bundle():
    defaults = {"requirements": ["a.txt"], "python_version": 3.9, "python": "/bin/python", "python_callable": double}
    with create_dag(default_args=defaults):
        classic_task = DagwireOperator(task_id="double", bundle=BUNDLE, op_args=[1])
        declaration = task.dagwire(bundle=BUNDLE, handler="double")(declare_double)
        operators = [classic_task, declaration(1).operator, unmap_task(declaration.expand(number=[1]).operator)]
    for operator in operators:
        assert (operator.requirements, operator.python, operator.template_ext) == ([], None, ())
        assert operator.template_fields == ("op_args", "op_kwargs", "templates_dict")
        assert not operator.show_return_value_in_logs


def check_cloud_project_id_in_default_args_is_ignored():
    for project, expected in [("analytics-prod", None), ("../in_airflow", os.path.dirname(__file__))]:
        with create_dag(default_args={"project": project}):
            plain_task, mapped_task = task.dagwire(double)().operator, task.dagwire(double).expand(number=[1]).operator
        specs = [*list_environment_specs(plain_task), *list_environment_specs(mapped_task)]
        assert [spec.project for spec in specs] == [expected, expected]


def check_decorator_forms_keep_their_options():
    with create_dag() as dag:
        decorated = task.dagwire(default_args={"requirements": "alpha"})(double)
        decorated.override(task_id="overridden", requirements=["beta"])()
        decorated.override(task_id="mapped").partial().expand_kwargs([{"number": 1}])
        with TaskGroup("group", default_args={"requirements": ["gamma"]}):
            task.branch_dagwire(double)()
        setup(task.dagwire(task_id="setup")(double))() >> teardown(task.dagwire(task_id="teardown")(double))()
    dag = copy.deepcopy(dag)
    actual = {operator.task_id: list_environment_specs(operator)[0].requirements for operator in dag.tasks}
    expected = {"overridden": ("beta",), "mapped": ("alpha",), "group.double": ("gamma",), "setup": (), "teardown": ()}
    assert actual == expected, actual
    assert unmap_task(dag.get_task("mapped")).requirements == ["alpha"]
    restored_dag = SERIALIZER.from_dict(SERIALIZER.to_dict(dag))
    assert restored_dag.get_task("setup").is_setup
    assert restored_dag.get_task("teardown").is_teardown


def check_context_parameter_is_not_an_argument():
    def read_context(ctx: Context, number): ...

    with create_dag():
        plain_task = task.dagwire(read_context)(3).operator
        mapped_task = task.dagwire(read_context).expand(number=[1]).operator
        with expect_error(TypeError, "number"):
            task.dagwire(read_context)()
    assert [plain_task.python_callable, unmap_task(mapped_task).python_callable] == [read_context, read_context]


def check_requirements_files_and_templates_are_rendered():
    (DIRECTORY / "templated.txt").write_bytes(b"\xef\xbb\xbfalpha=={{ params.version }}\r\nbeta\r\n")
    operator = create_operator(requirements=["templated.txt", "{{ params.name }}"])
    with expect_error(RuntimeOptionError, "requirements has no value until the task runs"):
        list_environment_specs(operator)
    operator.render_template_fields({"params": {"version": 2, "name": "gamma"}})
    assert sorted(build_environment_spec(operator).requirements) == ["alpha==2", "beta", "gamma"]


def check_requirements_can_be_an_xcom_arg():
    with create_dag():
        upstream = task(double)()
        operator = DagwireOperator(task_id="load", python_callable=double, requirements=upstream)
    assert operator.upstream_task_ids == {"double"}
    with expect_error(RuntimeOptionError, "requirements"):
        list_environment_specs(operator)


def check_literal_expansions_list_their_environments():
    (DIRECTORY / "plain.txt").write_text("beta\n")
    with create_dag():
        partial = DagwireBranchOperator.partial(task_id="branch", python_callable=double)
        operator = partial.expand(requirements=["alpha", "plain.txt"], op_args=[[1], [2]])
    assert [spec.requirements for spec in list_environment_specs(operator)] == [("alpha",), ("beta",)]


def check_serializer_is_installed_without_system_packages():
    assert build_environment_spec(create_operator(serializer="dill")).requirements == ()
    operator = create_operator(serializer="dill", system_site_packages=False)
    assert build_environment_spec(operator).requirements == ("dill",)


def check_connection_url_is_appended_and_masked():
    connection = {"conn_type": "package_index", "host": "http://127.0.0.1:1/a", "login": "ada", "password": "p@ss word"}
    os.environ["AIRFLOW_CONN_PRIVATE"] = json.dumps(connection)
    operator = create_operator(index_urls=INDEX_URL, index_urls_from_connection_ids="private")
    with patch.object(inline_options, "mask_secret") as mask_secret:
        spec = build_environment_spec(operator)
    assert spec.index_urls == (INDEX_URL, PackageIndexHook("private").get_connection_url())
    assert {call.args[0] for call in mask_secret.call_args_list} == {PASSWORD, "p@ss word", "p%40ss%20word"}


def check_cache_key_variable_applies_only_with_a_cache_path():
    os.environ["AIRFLOW_VAR_PYTHON_VIRTUALENV_OPERATOR_CACHE_KEY"] = "second"
    assert build_environment_spec(create_operator()).cache_key == ""
    spec = build_environment_spec(create_operator(venv_cache_path=DIRECTORY))
    assert (spec.cache_directory, spec.cache_key) == (str(DIRECTORY), "second")


def check_credentials_are_not_serialized():
    (DIRECTORY / "private.txt").write_text(f"--index-url {INDEX_URL}\nalpha\n")
    options = {"requirements": [f"alpha @ {INDEX_URL}"], "pip_install_options": ["--extra-index-url", INDEX_URL]}
    with create_dag(default_args={"index_urls": [INDEX_URL]}) as dag:
        task.dagwire(task_id="plain", **options)(double)()
        task.dagwire(task_id="file", requirements="private.txt")(double)()
        task.dagwire(task_id="mapped", index_urls=INDEX_URL, **options)(double).expand(number=[1])
        task.dagwire(task_id="inherited")(double).expand(number=[1])
        DagwireOperator.partial(task_id="expanded", python_callable=double).expand(index_urls=[[INDEX_URL]])
        assigned_task = task.dagwire(task_id="assigned")(double)().operator
    dag.resolve_template_files()
    assigned_task.index_urls = [INDEX_URL]
    task_policy(assigned_task)
    serialized_dag = SERIALIZER.to_dict(dag)
    assert PASSWORD not in json.dumps(serialized_dag), serialized_dag
    SERIALIZER.from_dict(serialized_dag)
    assert {spec.index_urls for operator in dag.tasks for spec in list_environment_specs(operator)} == {(INDEX_URL,)}


def check_credentials_are_not_in_rendered_fields():
    operator = create_operator(index_urls=["http://ada:{{ params.secret }}@127.0.0.1:1", "{{ params.url }}"])
    operator.render_template_fields({"params": {"secret": "first-secret", "url": "http://token@127.0.0.1:2"}})
    fields = task_runner._serialize_rendered_fields(operator)
    assert fields["index_urls"] == ["http://***@127.0.0.1:1", "http://***@127.0.0.1:2"], fields
    expected = "http://ada:first-secret@127.0.0.1:1", "http://token@127.0.0.1:2"
    assert build_environment_spec(operator).index_urls == expected


def check_body_of_a_declaration_is_refused():
    with create_dag():
        for create_task in (
            task.dagwire(bundle=BUNDLE)(double),
            lambda: task.dagwire(bundle=BUNDLE)(double).expand(number=[1]),
            lambda: DagwireOperator(task_id="classic", bundle=BUNDLE, python_callable=double),
        ):
            with expect_error(DagError, "the body of double() would never run"):
                create_task()


def check_placeholder_bodies_are_accepted():
    def declare_with_docstring(number):
        """Double a number."""

    def declare_with_raise(number):
        """Double a number."""
        raise NotImplementedError("in the bundle")

    def declare_with_pass(number):
        pass

    with create_dag() as dag:
        for declaration in (declare_double, declare_with_docstring, declare_with_raise, declare_with_pass):
            task.dagwire(bundle=BUNDLE, handler="double")(declaration)(1)
    assert len(dag.tasks) == 4


def check_rendered_fields_describe_the_bundle():
    operator = create_operator(bundle=BUNDLE, python_callable=None, op_args=[1])
    operator.render_template_fields({})
    fields = task_runner._serialize_rendered_fields(operator)
    assert (fields["bundle"], fields["bundle_build"]) == (BUNDLE, BundleFile(BUNDLE).config["build"])
    assert fields["handler_source"] == "def multiply(number: int) -> int:\n    return number * 2\n", fields
    with patch.object(BundleFile, "read_part", return_value=b""):  # an older bundle has no `handler_sources` part
        fields = task_runner._serialize_rendered_fields(operator)
    assert fields["handler_source"] == f"# The entry script app.py\n{(DIRECTORY / 'project/app.py').read_text()}"


def check_older_bundle_shows_the_function_of_its_entry_script():
    operator = create_operator(bundle=BUNDLE, handler="triple", python_callable=None, op_args=[1])
    operator.render_template_fields({})
    with patch.object(BundleFile, "read_part", return_value=b""):
        source = task_runner._serialize_rendered_fields(operator)["handler_source"]
    assert source == "# The function triple of app.py\ndef triple(number):\n    return number * 3", source


def check_early_start_uses_the_environment_of_the_run():
    (DIRECTORY / "plain.txt").write_text("beta\n")
    variables = {"_AIRFLOW_PARSING_CONTEXT_DAG_ID": "sales", "_AIRFLOW_PARSING_CONTEXT_TASK_ID": "double"}
    decorated = task.dagwire(requirements=["plain.txt", "alpha"], index_urls=INDEX_URL)(double)
    for create_task in (decorated, lambda: decorated.expand(number=[1])):
        with patch.dict(os.environ, variables), patch.object(OperatorProcess, "start_early_process") as start_process:
            with create_dag() as dag:
                operator = create_task().operator
            dag.resolve_template_files()
        operator = unmap_task(operator) if operator.is_mapped else operator.prepare_for_execution()
        operator.render_template_fields({})
        assert start_process.call_args.args[0] == build_environment_spec(operator)


def import_libraries(limit=os.getenv("LIMIT")):  # noqa: B008
    import numpy
    from scipy import stats

    return numpy, stats


def import_after_default(threads=os.environ.setdefault("ACME_THREADS", "1")):  # noqa: B008
    import numpy

    return numpy


@wraps(import_libraries)
def wrap_imports(*arguments):
    return import_libraries(*arguments)


def get_preload_request(**options):
    operator = create_operator(**options)
    return build_preload_request(operator, vars(operator), operator.python_callable)


def check_leading_imports_are_preloaded():
    assert get_preload_request(python_callable=import_libraries).leading_names == ("numpy", "scipy.stats")


def check_code_before_the_body_turns_automatic_preloading_off():
    for function in (import_after_default, wrap_imports):
        assert get_preload_request(python_callable=function).leading_names == ()


def check_empty_preload_turns_preloading_off():
    assert get_preload_request(python_callable=import_libraries, preload=[]).leading_names == ()


def check_preload_is_inherited_unless_it_is_of_another_operator():
    assert get_preload_request(default_args={"preload": ["acme"]}).explicit_names == ("acme",)
    assert get_preload_request(default_args={"preload": True}).explicit_names is None


def check_bundle_receives_preload_and_the_handler():
    request = get_preload_request(bundle=BUNDLE, handler="triple", python_callable=None, op_args=[1], preload=["acme"])
    assert request[:2] == (("acme",), ("sales", "double", "triple"))


def check_invalid_preload_fails_the_parse():
    with expect_error(DagError, "Dag 'sales', task 'double': preload='pandas' must be a list"):
        create_operator(preload="pandas")
    with expect_error(DagError, "preload lists 'scikit-learn', which is not a module name"), create_dag():
        task.dagwire(preload=["scikit-learn"])(double).expand(number=[1])


def check_early_start_preloads_the_modules_of_the_run():
    variables = {"_AIRFLOW_PARSING_CONTEXT_DAG_ID": "sales", "_AIRFLOW_PARSING_CONTEXT_TASK_ID": "import_libraries"}
    decorated = task.dagwire(import_libraries)
    for create_task in (decorated, lambda: decorated.expand(limit=[1])):
        with (
            patch.dict(os.environ, variables),
            patch.object(OperatorProcess, "start_early_process") as start_process,
            create_dag(default_args={"preload": ["acme"]}),
        ):
            operator = create_task().operator
        operator = operator.unmap({"op_kwargs": {"limit": 1}}) if operator.is_mapped else operator
        request = build_preload_request(operator, vars(operator), import_libraries)
        assert start_process.call_args.args[-1] == request
        assert request.explicit_names == ("acme",)


def apply_outcome(outcome, exit_code=0, **options):
    ti = SimpleNamespace(_ti_context_from_server=SimpleNamespace(should_retry=False))
    collector = OutcomeCollector(create_operator(**options), {"ti": ti, "outlet_events": {}}, None)
    if outcome:
        collector.handle_request(encode_request(outcome))
    return collector.apply_outcome(exit_code)


def build_failure(class_name):
    exception = outcomes.RaisedException([("builtins", class_name)], "3", [3], {}, None, [])
    return outcomes.TaskState("failed", clock.get_utc_now(), exception=exception)


def check_exit_codes_skip_as_for_the_stock_operator():
    success = outcomes.SucceedTask(clock.get_utc_now(), [], [])
    bundle_options = {"bundle": BUNDLE, "python_callable": None, "op_args": [1]}
    for outcome, exit_code, options in [
        (success, 0, {"skip_on_exit_code": 0}),
        (success, 0, {"skip_on_exit_code": 0, **bundle_options}),
        (build_failure("ValueError"), 0, {"skip_on_exit_code": 1}),
        (None, -9, {"skip_on_exit_code": {-9}}),
    ]:
        with expect_error(AirflowSkipException, "skip_on_exit_code"):
            apply_outcome(outcome, exit_code, **options)
    with expect_error(ValueError, "3"):
        apply_outcome(build_failure("ValueError"), skip_on_exit_code=1, **bundle_options)
    with expect_error(CalledProcessError, "double() called sys.exit(3)"):
        apply_outcome(build_failure("SystemExit"), skip_on_exit_code=1)
    assert apply_outcome(success, skip_on_exit_code=1) is None


def check_inline_exception_has_the_stock_class_and_its_own():
    raised = outcomes.RaisedException([("builtins", "KeyError"), ("builtins", "Exception")], "'a'", ["a"])
    for error_class in (AirflowException, KeyError):
        with expect_error(error_class, "Process returned non-zero exit status 1.\n'a'"):
            apply_outcome(outcomes.TaskState("failed", clock.get_utc_now(), exception=raised))


def check_crash_of_an_inline_task_names_its_function():
    with expect_error(CalledProcessError, "Task 'double' of Dag 'sales': the process of double() "):
        apply_outcome(None, -11)


def execute_with_build(operator, build_environment):
    with patch.object(OperatorProcess, "acquire_process", build_environment):
        operator.execute({"ti": SimpleNamespace(task=operator)})


def check_failed_build_names_the_task():
    def fail_build(*arguments):
        raise DagError("No solution found")

    for error_class in (AirflowException, CalledProcessError):
        with expect_error(error_class, "Dag 'sales', task 'double': No solution found"):
            execute_with_build(create_operator(), fail_build)


def check_sigterm_interrupts_a_build():
    def wait_in_build(*arguments):
        signal.raise_signal(signal.SIGTERM)
        time.sleep(1)

    operator = create_operator()
    signal.signal(signal.SIGTERM, lambda *arguments: operator.on_kill())
    with expect_error(AirflowException, "killed while its environment was being built"):
        execute_with_build(operator, wait_in_build)


def run_check(check):
    try:
        check()
    except BaseException:
        return traceback.format_exc()
    return None


print(json.dumps({name: run_check(value) for name, value in list(globals().items()) if name.startswith("check_")}))
