from airflow.sdk import DAG, task


def define_dag(requirements):
    from dagwire.airflow import DagwireOperator

    def get_version(index=0):
        import dagwire_pinned

        print("RESULT", dagwire_pinned.VERSION)

    private = {"index_urls_from_connection_ids": "private", "system_site_packages": False}
    with DAG("sales") as dag:
        task.dagwire(task_id="listed", requirements=requirements, **private)(get_version)()
        task.dagwire(task_id="mapped", requirements="requirements.txt", **private)(get_version).expand(index=[0])
        DagwireOperator(task_id="classic", python_callable=get_version, requirements=requirements, **private)
    with DAG("templated", params={"version": "1.0"}):
        task.dagwire(requirements=["dagwire_pinned=={{ params.version }}"])(get_version)()
    if __name__ == "__main__":
        dag.test()


def define_faulty_dag():
    client = object()
    with DAG("faulty"):

        @task.dagwire(project="job")
        def use_client():
            return client

        use_client()


def print_installed_versions(directory):
    import os
    import subprocess
    from pathlib import Path

    from dagwire.airflow.dag_loading import parse_directory
    from dagwire.airflow.inline.options import list_environment_specs
    from dagwire.environments.launch import prepare_launch

    for sales_task in parse_directory(Path(directory))[0]["sales"].tasks:
        (spec,) = list_environment_specs(sales_task)
        with prepare_launch(spec, os.environ, None) as launch_spec:
            source = "import dagwire_pinned; print('RESULT', dagwire_pinned.VERSION)"
            subprocess.run([launch_spec.command[0], "-c", source], check=True)


def define_external_dag(python):
    import sys

    with DAG("external"):

        @task.dagwire(python=python or sys.executable)
        def do_nothing(): ...

        do_nothing()
