import inspect
import json
import os
import sys
import textwrap
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock


def observe_processes(python, bundle, inline_frame, bundle_frame):
    from airflow.providers.standard.operators.python import ExternalPythonOperator
    from airflow.sdk import DAG
    from msgspec import Raw

    from dagwire.airflow.adapter import runner
    from dagwire.airflow.execution import process
    from dagwire.environments.spec import EnvironmentSpec

    def describe_process():
        import json
        import os
        import sys

        state = {"cwd": os.getcwd(), "umask": os.umask(0), "executable": sys.executable, "paths": sys.path[1:]}
        state["variables"] = {name: value for name, value in os.environ.items() if "DAGWIRE" not in name}
        with open("state.json", "w") as file:
            json.dump(state, file)

    def read_state():
        state = json.loads(Path("state.json").read_text())
        Path("state.json").unlink()
        return state

    def run_process(target, env_vars, inherit_env, frame):
        operator_process = process.OperatorProcess.acquire_process(target, env_vars, inherit_env, dag_directory)
        operator_process.supervisor.handle_request = lambda body: (None, None)
        operator_process.supervisor.send_first_frame(Raw(frame))
        operator_process.supervisor.serve_until_exit(60)
        return read_state()

    def start_early_process(spec):
        with (
            mock.patch.object(runner, "is_supervised", return_value=True),
            mock.patch.object(process, "_open_task_log", return_value=nullcontext()),
        ):
            process.OperatorProcess.start_early_process(spec, {"A": "1"}, True, dag_directory)
        return process.OperatorProcess._early_process

    def is_early_process_reused(*arguments):
        early_process = start_early_process(spec)
        return process.OperatorProcess.acquire_process(*arguments) is early_process

    os.umask(0o027)
    dag_directory, spec, results = os.path.abspath("dags"), EnvironmentSpec(python=python), {}
    Path("dags/task_code.py").write_text(textwrap.dedent(inspect.getsource(describe_process)) + "describe_process()")
    results["starts_unbuilt_environment"] = bool(start_early_process(spec))
    results["built_entries"] = [str(path) for path in Path(os.environ["DAGWIRE_CACHE"]).glob("*/*/files")]
    context = {"ti": SimpleNamespace(bundle_instance=SimpleNamespace(path=dag_directory))}
    cases = {
        "inherited": ({}, True),
        "explicit": ({"PYTHONPATH": "/explicit", "A": "1"}, True),
        "isolated": ({}, False),
    }
    for name, (env_vars, inherit_env) in cases.items():
        ExternalPythonOperator(
            task_id=name,
            dag=DAG("stock"),
            python=python,
            python_callable=describe_process,
            expect_airflow=False,
            env_vars=env_vars,
            inherit_env=inherit_env,
        ).execute(context)
        results[name] = [read_state(), run_process(spec, env_vars, inherit_env, inline_frame)]
    results["reuses_early_process"] = [
        is_early_process_reused(spec, {"A": "1"}, True, dag_directory),
        is_early_process_reused(spec, {"A": "2"}, True, dag_directory),
        is_early_process_reused(spec, {"A": "1"}, True, "/other"),
        is_early_process_reused(EnvironmentSpec(python=sys.executable), {"A": "1"}, True, dag_directory),
    ]
    results["bundle"] = [
        run_process(bundle, env_vars, True, bundle_frame) for env_vars in ({}, {"PYTHONPATH": "/explicit"})
    ]
    dag = DAG("nested")
    dag.fileloc = f"{dag_directory}/team/file.py"
    results["dag_directories"] = [process.guess_dag_directory(dag)]
    sys.path.append(f"{dag_directory}/team")
    results["dag_directories"].append(process.guess_dag_directory(dag))
    dag.relative_fileloc = "dags/team/file.py"
    results["dag_directories"].append(process.guess_dag_directory(dag))
    Path("results.json").write_text(json.dumps(results))


def serve_bundle():
    from dagwire import Bundle, TaskHandler

    def describe_paths():
        Path("state.json").write_text(json.dumps([sys.path[1], os.environ["PYTHONPATH"].split(os.pathsep)[1:]]))

    bundle = Bundle()
    bundle.register(TaskHandler("d", "t", describe_paths))
    if __name__ == "__main__":
        bundle.serve()
