"""The files, package index and settings that the Dags of these tests need, and the migration of a Dag file to dagwire."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.airflow import get_host_bin
from harness.pythons import NEWEST_VERSION, ensure_python
from tests.support.packing import run_uv
from tests.support.wheels import write_wheel

SOURCE_DIRECTORY = Path(__file__).parent
VERSIONS = os.environ.get("AIRFLOW_VERSIONS", "3.1.8 3.4.1").split()
VERSION_PARAMETERS = [*(pytest.param(version, marks=pytest.mark.long) for version in VERSIONS[:-1]), VERSIONS[-1]]
IMPLEMENTATIONS = ("stock", "dagwire")
LOGICAL_DATE = "2026-03-04T05:06:07+00:00"
INDEX_USERNAME, INDEX_PASSWORD = "builder", "made-up-index-p4ssword"

#: Every edit of a migration, as a pattern and its replacement.
REPLACEMENTS = {
    r"\btask\.(branch_)?(virtualenv|external_python)\b": r"task.\1dagwire",
    r"\b(Branch)?(PythonVirtualenv|ExternalPython)Operator\b": r"Dagwire\1Operator",
    r"\bairflow\.providers\.standard\.operators\.python\b": "dagwire.airflow",
}


def migrate_source(source):
    """Return `source` with the name of each stock decorator and operator replaced by dagwire's."""
    for pattern, replacement in REPLACEMENTS.items():
        source = re.sub(pattern, replacement, source)
    return source


def deploy_both_implementations(name, dag_directory):
    """Write stock/`name`.py to `dag_directory` twice: unchanged as `name`_stock.py, and migrated as `name`_dagwire.py."""
    source = (SOURCE_DIRECTORY / f"stock/{name}.py").read_text()
    (dag_directory / f"{name}_stock.py").write_text(source)
    (dag_directory / f"{name}_dagwire.py").write_text(migrate_source(source))


def write_files(directory, text_by_path):
    for path, text in text_by_path.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(text)


def write_index(directory):
    """Write the wheels of a package index to `directory`, with one subdirectory for each package."""
    for version in ("1.0", "2.0"):
        write_wheel(directory / "dagwire-test-tariff", "dagwire_test_tariff", version)
    metadata = "Metadata-Version: 2.1\nName: dagwire_test_invoice\nVersion: 1.0\nRequires-Dist: dagwire-test-tariff\n"
    write_wheel(
        directory / "dagwire-test-invoice",
        "dagwire_test_invoice",
        files={"dagwire_test_invoice-1.0.dist-info/METADATA": metadata},
    )
    for name in ("pip", "setuptools", "wheel"):  # the stock operator seeds each environment from the task's index
        write_wheel(directory / name, name)


def prepare_home(home, airflow_version, index_url):
    """Write the files that the Dags use to `home`, and return the environment variables that locate them."""
    bin_directory = get_host_bin(airflow_version)
    base_python = (bin_directory / "python").resolve()
    run_uv("venv", "--python", base_python, home / "external", cwd=home)
    index_connection = {"conn_type": "package_index", "host": index_url, "login": INDEX_USERNAME}
    connections = {
        "private_index": index_connection | {"password": INDEX_PASSWORD},
        "wrong_password": index_connection | {"password": "incorrect"},
        # Airflow 3.1 loses its bundle rows if the Git bundle's lookup of this Connection reaches the database.
        "git_default": {"conn_type": "git", "host": str(home / "repository")},
        "warehouse": {"conn_type": "postgres", "host": "db.invalid", "port": 5432, "password": "w4rehouse-pass"},
    }
    write_files(
        home,
        {
            "connections.json": json.dumps(connections),
            "variables.json": json.dumps({"colour": "teal"}),
            "libraries/explicit_module.py": "ORIGIN = 'PYTHONPATH'\n",
            "dags/pinned.txt": "# A comment\n\ndagwire-test-tariff==1.0  # another\n",
            "dags/templated.txt": "dagwire-test-tariff=={{ params.tariff_version }}\n",
            "airflow.cfg": "[myteam]\nschema = production\n",
        },
    )
    shutil.copy(SOURCE_DIRECTORY / "stock/shared_module.py", home / "dags")
    backend_options = {f"{kind}_file_path": f"{home}/{kind}.json" for kind in ("variables", "connections")}
    # With no python_version, uv takes the first `python` on PATH that is not in a virtual environment.
    (home / "bin").mkdir()
    (home / "bin/python").symlink_to(base_python)
    python_directories = [home / "bin", Path(ensure_python(NEWEST_VERSION)).parent]
    return {
        "PATH": os.pathsep.join(map(str, [bin_directory, *python_directories, os.environ["PATH"]])),
        "AIRFLOW__SECRETS__BACKEND": "airflow.secrets.local_filesystem.LocalFilesystemBackend",
        "AIRFLOW__SECRETS__BACKEND_KWARGS": json.dumps(backend_options),
        "EXTERNAL_PYTHON": str(home / "external/bin/python"),
        "OTHER_PYTHON_VERSION": NEWEST_VERSION,
        "WORKER_VARIABLE": "inherited",
    }


def commit_versioned_dags(repository, version):
    """Commit `version` of the versioned Dags, their module and their requirements to `repository`. Return the commit id."""
    write_files(
        repository,
        {"versioned_module.py": f"VERSION = {version!r}\n", "versioned.txt": f"dagwire-test-tariff=={version}\n"},
    )
    deploy_both_implementations("versioned", repository)
    for path in repository.glob("*.py"):
        path.write_text(path.read_text().replace("body 1.0", f"body {version}"))
    git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message=Update the Dag"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
