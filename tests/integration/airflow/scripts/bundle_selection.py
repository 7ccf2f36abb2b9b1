import json
import os
import shutil
import sys
from pathlib import Path

from dagwire import Bundle, TaskHandler


def serve_handler(name):
    bundle = Bundle()
    bundle.register(TaskHandler("d", "t", lambda: name))
    bundle.serve()


def redeploy_bundles():
    from dagwire.airflow.coordination import bundle_index

    bundle_index._TIMESTAMP_RESOLUTION_SECONDS = 0
    dags, find_bundle = Path("dags").absolute(), bundle_index.BundleIndex().find_bundle
    (dags / "sub").mkdir(parents=True)
    shutil.copy("one", dags)
    shutil.copy("two", dags / "two.old")
    assert find_bundle(dags, "d") == dags / "one"
    shutil.copy("two", dags / "sub")
    try:
        find_bundle(dags, "d")
    except (FileNotFoundError, ValueError) as error:
        print(error)
    (dags / ".airflowignore").write_text("one")
    assert find_bundle(dags, "d") == dags / "sub/two"


def execute_task_without_private_name():
    from airflow.sdk.coordinators.executable import ExecutableCoordinator
    from airflow.sdk.execution_time import supervisor

    from dagwire.airflow import Coordinator

    del supervisor._fork_main
    ExecutableCoordinator.execute_task = lambda self, **task_arguments: "stock"
    assert Coordinator().execute_task() == "stock"


def define_manager_factory():
    def create_manager(**options):
        from airflow.sdk.execution_time.coordinator import CoordinatorManager

        spec = {"classpath": "dagwire.airflow.Coordinator", "kwargs": options}
        os.environ["AIRFLOW__SDK__COORDINATORS"] = json.dumps({"k": spec})
        return CoordinatorManager.from_config()


def create_coordinator_without_private_name(create_manager):
    from airflow.sdk.execution_time import supervisor

    del supervisor._fork_main
    assert "ExecutableCoordinator" in [base.__name__ for base in type(create_manager().get_coordinator("k")).__bases__]


def create_coordinator_without_base_class(create_manager):
    coordinator = create_manager(task_startup_timeout=3).get_coordinator("k")
    assert "airflow.sdk.coordinators.executable" not in sys.modules
    from dagwire.airflow import Coordinator

    assert "ExecutableCoordinator" in [base.__name__ for base in Coordinator.__bases__]
    assert coordinator.task_startup_timeout == 3


def create_coordinator_with_unknown_option(create_manager):
    try:
        create_manager(misspelt=1).get_coordinator("k")
    except ValueError as error:
        print(error)


def build_dag_importers(create_manager):
    from airflow.sdk.coordinators._dag_importer import build_coordinator_dag_importers

    manager = create_manager()
    manager.get_coordinator("k")
    assert [type(importer).__name__ for importer in build_coordinator_dag_importers(manager, "b")] == [
        "ExecutableDagImporter"
    ]


def subclass_coordinator():
    from dagwire.airflow import Coordinator

    class CustomCoordinator(Coordinator):
        pass

    from airflow.sdk.coordinators.executable import ExecutableCoordinator

    assert issubclass(CustomCoordinator, ExecutableCoordinator)


def compare_pinned_versions():
    from airflow.dag_processing.bundles.base import BaseDagBundle, BundleVersion

    class VersionedBundle(BaseDagBundle):
        supports_versioning = True
        path = property(lambda self: Path(self.version or "moving").absolute())

        def get_current_version(self):
            return BundleVersion("v2", {"kept": 1})

        def refresh(self):
            pass

    config = [{"name": "b", "classpath": "__main__.VersionedBundle", "kwargs": {}}]
    os.environ["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST"] = json.dumps(config)
    from airflow.sdk.api.datamodels._generated import BundleInfo
    from airflow.sdk.coordinators._subprocess import _initialize_pinned_bundle, log

    from dagwire.airflow.adapter.supervisor import initialize_dag_bundle

    for version in (None, "v1"):
        bundles = (
            initialize_dag_bundle("b", version),
            _initialize_pinned_bundle(BundleInfo(name="b", version=version), log),
        )
        actual, expected = ((bundle.path.name, bundle.version_data) for bundle in bundles)
        assert actual == expected, (actual, expected)
        assert actual[0] == (version or "v2"), actual
