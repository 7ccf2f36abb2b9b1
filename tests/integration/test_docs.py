"""Every example in the docs runs. A block's first line names its file, and a page's blocks share a directory."""

import ast
import os
import re
import shlex
import subprocess
import sys

import pytest

from dagwire import Client
from dagwire.authoring.options import get_option_types
from harness import reference
from harness.airflow import AIRFLOW_BIN, ROOT, get_host_bin
from tests.support.docs import PAGES, extract_code_blocks, run_shell
from tests.support.kinds import OPTION_SETS

# These commands import the Dag files in `dags`, so they run where Airflow and dagwire are both installed.
EXPECTED_HOST_OUTPUT = {
    "dagwire check ": "Checked 1 task in 1 Dag",
    "dagwire lock ": "pylock.dagwire-",
    "dagwire sync ": "Synced 1 of 1",
    "airflow dags test ": "1.2 million",
}


def run_in_host(line, directory):
    program, *arguments = shlex.split(line, comments=True)
    executable = get_host_bin("3.4.1") / program
    settings = {
        "AIRFLOW_HOME": str(directory),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "DAGWIRE_CACHE": str(directory / "cache"),
    }
    if program == "airflow":
        run_command(executable, "db", "migrate", directory=directory, **settings)
    return run_command(executable, *arguments, directory=directory, **settings)


def run_command(*command, directory, **settings):
    process = subprocess.run(
        command, cwd=directory, env=os.environ | settings, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def extract_text(node):
    if isinstance(node, ast.JoinedStr):
        return "".join(map(extract_text, node.values))
    return str(node.value) if isinstance(node, ast.Constant) else "…"


@pytest.mark.parametrize("page", [page for page in PAGES if extract_code_blocks(page)], ids=lambda page: page.name)
def test_documented_examples_run_without_errors(page, tmp_path):
    for language, text in extract_code_blocks(page):
        if language != "sh":
            path = tmp_path / text.partition("\n")[0].removeprefix("# ")
            path.parent.mkdir(exist_ok=True)
            with path.open("a") as file:
                file.write(text + "\n\n")
    for line in (
        line for language, text in extract_code_blocks(page) if language == "sh" for line in text.splitlines()
    ):
        if line.startswith("make "):  # one target runs this suite
            run_shell(line.replace("make ", "make " if line.startswith("make run") else "make --dry-run "), ROOT)
        elif prefix := next(filter(line.startswith, EXPECTED_HOST_OUTPUT), None):
            assert EXPECTED_HOST_OUTPUT[prefix] in run_in_host(line, tmp_path)
        elif line.startswith("dagwire "):
            run_shell(line, tmp_path)
        else:  # tests/live/runtime/test_installed.py installs, and test_manual.py starts Airflow
            assert line.startswith(("pip install ", "eval ", "export ", "airflow "))
    for file in tmp_path.glob("*.py"):
        if file.name.startswith("stock_"):
            run_command(AIRFLOW_BIN / "python", file, directory=tmp_path, AIRFLOW_HOME=str(tmp_path))
        elif file.name.startswith("test_"):
            run_command(sys.executable, "-m", "pytest", file, directory=tmp_path)
        else:
            for dag_id in re.findall(r'= Dag\("(\w+)"', file.read_text()):
                run_command(sys.executable, "-m", "dagwire", "run", file, dag_id, "--skip-waits", directory=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_cited_tests_exist(page):
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", page.read_text()) if f"def {name}(" not in tests] == []
    for file, anchor in re.findall(r"\]\(([\w./]+)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text(errors="replace"), re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
        ]


def test_reference_page_is_up_to_date():
    assert reference.PAGE.read_text() == reference.render_page(), "run `make reference`"


def test_each_quoted_error_is_in_the_source():
    """In a quoted message, `…` stands for a part that varies."""
    source = ROOT / "src/dagwire"
    nodes = (node for path in source.rglob("*.py") for node in ast.walk(ast.parse(path.read_text())))
    texts = [extract_text(node) for node in nodes if isinstance(node, ast.Constant | ast.JoinedStr)]
    texts += (source / "launcher/start.sh").read_text().splitlines()
    quoted = re.findall(r"^\| `(.*?)` \|", (ROOT / "docs/errors.md").read_text(), re.MULTILINE)
    patterns = [re.compile(".+".join(map(re.escape, message.split("…")))) for message in quoted]
    assert patterns
    assert [pattern.pattern for pattern in patterns if not any(map(pattern.search, texts))] == []


def test_the_reference_lists_every_option_and_call():
    text = (ROOT / "docs/reference.md").read_text()
    names = [f"`{name}`" for options_type, _, _ in OPTION_SETS for name in get_option_types(options_type)]
    names += [f"`{name}(" for name in vars(Client) if not name.startswith("_")]
    assert [name for name in names if name not in text] == []
