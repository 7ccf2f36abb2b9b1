"""An installation of dagwire outside the checkout, in an empty virtual environment."""

import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from harness.airflow import ROOT
from harness.runs import Run
from tests.support.coordinators import DAGWIRE_COORDINATOR

pytestmark = pytest.mark.long_under(DAGWIRE_COORDINATOR)


def run_command(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_example_runs_when_packed_by_an_installed_copy(origin, airflow, tmp_path):
    uv, source = find_uv_bin(), tmp_path / "source"
    shutil.copytree(ROOT / "src", source / "src")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        run_command(uv, "build", "--wheel", cwd=source)
        (requirement,) = source.glob("dist/*.whl")
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m copy"):
            run_command("git", *command.split(), cwd=source)
        requirement = f"git+{source.as_uri()}"
    run_command(uv, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run_command(uv, "pip", "install", "--python", "env", requirement, cwd=tmp_path)
    assert list(tmp_path.glob("env/lib/*/site-packages/dagwire/py.typed"))

    def read_example_with_unique_ids(name):
        text = (ROOT / "examples" / name).read_text()
        return text.replace('"orders"', f'"orders_{origin}"').replace("disk_report", f"disk_report_{origin}")

    (tmp_path / "project").mkdir()
    (tmp_path / "project/orders.py").write_text(read_example_with_unique_ids("orders/orders.py"))
    run_command("env/bin/dagwire", "pack", "project/orders.py", "-o", airflow.dags / f"orders_{origin}", cwd=tmp_path)
    (airflow.dags / f"stock_{origin}.py").write_text(read_example_with_unique_ids("stock/stock_dag.py"))
    native_run, stock_run = (Run.trigger_dag(airflow, f"{dag_id}_{origin}") for dag_id in ("orders", "disk_report"))
    assert native_run.wait_until_finished().get_xcom("report") == "2.7 million EUR"
    assert stock_run.wait_until_finished().get_xcom("announce") == "The disk holds 3.3 GiB"
