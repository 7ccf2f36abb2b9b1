"""The selection of project files to pack."""

import subprocess

import pytest

from dagwire.pack.errors import PackError
from tests.support.cli import run_cli
from tests.support.packed import run_code
from tests.support.packing import build_pyproject, list_project_files, pack_project
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
PRIVATE_KEY = "-----BEGIN RSA PRIVATE KEY-----\n" + "MadeUp0/" * 8 + "\n-----END RSA PRIVATE KEY-----"


def run_git(directory, *arguments):
    subprocess.run(
        ["git", "-c", "user.name=a", "-c", "user.email=a@a.test", *arguments],
        cwd=directory,
        check=True,
        capture_output=True,
    )


def test_git_selects_the_files_in_a_repository(project_factory, tmp_path):
    included_files = ["tracked.csv", "build/tracked.sql", "new é.py", "inner/code.py"]
    excluded_files = ["ignored.csv", "mine.secret", "dist/untracked", "inner/cache.tmp"]
    directory = project_factory(
        dict.fromkeys(included_files + excluded_files, "") | {"inner/.gitignore": "*.tmp"}, "repository/job"
    )
    (tmp_path / "excludes").write_text("*.secret")
    (directory.parent / ".gitignore").write_text("*.csv")
    run_git(directory.parent, "init")
    run_git(directory / "inner", "init")
    run_git(directory, "config", "core.excludesFile", tmp_path / "excludes")
    run_git(directory, "add", "--force", "tracked.csv", "build")
    assert sorted(list_project_files(pack_project(directory))) == sorted([*included_files, "app.py"])
    (directory.parent / ".gitignore").write_text("job/")
    run_git(directory, "rm", "--cached", "-rf", ".")
    assert "ignored.csv" in list_project_files(pack_project(directory))


def test_every_secret_is_excluded_and_reported(project_factory, tmp_path):
    secrets = {
        "keys.py": f'KEY = """{PRIVATE_KEY}"""',
        "late.txt": "x" * 100_000 + PRIVATE_KEY,
        "prod.env.bak": "",
        "secrets.yml~": "",
    }
    secrets |= {f"k{number}.key": "" for number in range(12)}
    included_files = {
        "check.py": "HEADER = '-----BEGIN PRIVATE KEY-----'",
        "links.json": '["https://example.com:8443?email=a@b.c"]',
    }
    directory = project_factory(secrets | included_files | {".aws/config": ""})
    project_factory({".kube/config": "", "notes.txt": "", "shared/code.py": ""}, "home")
    for name, target in {"cluster": ".kube", "conf": ".kube/config", "notes": "notes.txt", "shared": "shared"}.items():
        (directory / name).symlink_to(tmp_path / "home" / target)
    (directory / "alias.py").symlink_to("check.py")
    failed_process = run_cli("pack", "app.py", "-o", tmp_path / "out", cwd=directory)
    assert failed_process.returncode == 1
    assert '["/notes", "/shared"]' in failed_process.stderr
    (directory / "pyproject.toml").write_text('[tool.dagwire]\nexclude = ["/notes", "/shared", "pyproject.toml"]')
    output = run_cli("pack", "app.py", "-o", tmp_path / "out", cwd=directory).stdout
    assert sorted(list_project_files(tmp_path / "out")) == sorted([*included_files, "alias.py", "app.py"])
    assert f"as secrets: {', '.join(sorted([*secrets, '.aws/', 'cluster/', 'conf']))} (" in output
    (tmp_path / "out").unlink()
    (directory / "pyproject.toml").write_text(
        build_pyproject(extra_toml='[tool.dagwire]\ninclude = ["shared", "keys.py"]\nexclude = ["notes"]')
    )
    assert {"shared/code.py", "keys.py"} == set(list_project_files(pack_project(directory))) - {
        *included_files,
        "alias.py",
        "app.py",
        "pyproject.toml",
    }


def test_a_private_key_in_the_entry_script_is_rejected(project_factory):
    with pytest.raises(PackError, match="holds a private key"):
        pack_project(project_factory({"app.py": f'KEY = """{PRIVATE_KEY}"""'}))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "open(__file__.replace('app.py', 'data/local.csv'))",
            'data/local.csv was left out. To pack it, add include = ["data/local.csv"]',
        ),
        ("import keys", "keys.py was left out as a secret"),
        ("open('kept.csv')", "relative to __file__"),
    ],
)
def test_a_missing_file_error_at_import_reports_the_exclusion_reason(project_factory, line, message):
    files = {
        ".gitignore": "data/",
        "data/local.csv": "",
        "kept.csv": "",
        "keys.py": f'"""{PRIVATE_KEY}"""',
        "app.py": line,
    }
    with pytest.raises(PackError) as raised:
        pack_project(project_factory(files))
    assert message in str(raised.value)


def test_a_missing_project_file_error_in_a_task_suggests_the_include_setting(minimal_bundle):
    assert "`include`" in run_code(minimal_bundle, SCRIPTS.open_missing_project_file()).failure
    assert "`include`" not in run_code(minimal_bundle, "open('/nowhere.csv')").failure
