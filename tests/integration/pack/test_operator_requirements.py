"""The requirements of `@task.dagwire` on a bundle file."""

import zipfile

import pytest

from dagwire.host.bundle_metadata import read_bundle
from dagwire.pack.build import pack_entry_script
from dagwire.pack.errors import PackError
from tests.support.packing import list_archive_members
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
# So many handlers that the manifest omits the task lists.
MANY_HANDLERS = [("*", "score"), *(("d", f"t{index}") for index in range(60))]


def test_a_bundle_is_not_detected_as_a_zipped_dag(minimal_bundle):
    assert not zipfile.is_zipfile(minimal_bundle)


def test_a_bundle_supports_hosting_and_contains_no_host_code(minimal_bundle):
    assert read_bundle(minimal_bundle).config["hosting"] == 3
    subpackages = {
        name.partition("/dagwire/")[2].partition("/")[0] for name in list_archive_members(minimal_bundle, "deps")
    }
    assert "runtime" in subpackages
    assert not subpackages & {"airflow", "host"}


def test_bundles_in_one_directory_may_share_a_dag_but_not_a_task_or_a_native_dag(project_factory, tmp_path):
    def pack_bundle(name, handlers=(), has_native_dag=False, directory="dags"):
        entry = SCRIPTS.serve_bundle(handlers=handlers, has_native_dag=has_native_dag)
        pack_entry_script(project_factory({"app.py": entry}, name) / "app.py", tmp_path / directory / name)

    pack_bundle("first", MANY_HANDLERS)
    pack_bundle("second", [("*", "score"), ("d", "other")])
    for options in ({"handlers": [("d", "t59")]}, {"has_native_dag": True}):
        with pytest.raises(PackError, match="first answers for Dag 'd' too"):
            pack_bundle("third", **options)
    pack_bundle("first", has_native_dag=True, directory="elsewhere")
    with pytest.raises(PackError, match="first answers for Dag 'd' too"):
        pack_bundle("second", [("d", "other")], directory="elsewhere")
