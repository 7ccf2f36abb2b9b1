"""Files that a task leaves open are closed as in plain Python."""

import bz2
import gzip
import lzma
import shelve
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.support.peer import build_startup, run_bundle
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
OPEN_FILES = SCRIPTS.define_open_files()


def read_contents(directory):
    with zipfile.ZipFile(directory / "zip") as archive, tarfile.open(directory / "tar") as tar_file:
        members = archive.read("a"), tar_file.getnames()
    with shelve.open(str(directory / "shelf")) as shelf:
        shelf_contents = dict(shelf)
    decompressed = [
        codec.decompress((directory / name).read_bytes()) for codec, name in [(gzip, "gz"), (bz2, "bz2"), (lzma, "xz")]
    ]
    texts = [(directory / name).read_text() for name in ("csv", "del")]
    return members, shelf_contents, decompressed, texts, sorted(path.name for path in directory.iterdir())


@pytest.fixture(scope="module")
def expected_contents(tmp_path_factory):
    """The file contents after plain Python exits. Finalizer order is arbitrary, so the script closes the gzip files."""
    directory = tmp_path_factory.mktemp("plain")
    subprocess.run([sys.executable, "-c", OPEN_FILES + SCRIPTS.open_files_in_plain_python()], cwd=directory, check=True)
    return read_contents(directory / "__main__")


@pytest.mark.parametrize("is_direct", [False, True], ids=["under the runtime", "started directly"])
@pytest.mark.parametrize(
    "exit_source",
    [
        SCRIPTS.define_noop_exit(),
        SCRIPTS.start_daemon_thread(),
        SCRIPTS.raise_error_with_running_thread(),
        SCRIPTS.block_callback_after_cancellation(),
    ],
    ids=["returns", "daemon thread", "thread", "aborted"],
)
def test_open_files_are_closed_as_in_plain_python(script, tmp_path, expected_contents, exit_source, is_direct):
    (tmp_path / "other.py").write_text(OPEN_FILES)
    command = script(OPEN_FILES + exit_source + SCRIPTS.open_files_in_task())
    command = [command[0], command[-1]] if is_direct else command
    transcript = run_bundle(command, build_startup(), cwd=tmp_path, env={"DAGWIRE_STOP_GRACE": "0.5"})
    assert read_contents(tmp_path / "__main__") == read_contents(tmp_path / "other") == expected_contents
    assert transcript.stderr == ""


def test_wrapper_is_closed_before_its_underlying_file(run, tmp_path):
    assert run(SCRIPTS.open_nested_writers(), cwd=tmp_path).stderr == ""
    with zipfile.ZipFile(tmp_path / "nested.zip") as archive:
        assert gzip.decompress(archive.read("a.gz")) == b"start end"
    assert gzip.decompress((tmp_path / "sink.gz").read_bytes()) == b"end"


@pytest.mark.parametrize(
    ("exit_source", "expected_state"),
    [(SCRIPTS.define_noop_exit(), "success"), (SCRIPTS.raise_error_with_running_thread(), "failed")],
    ids=["returns", "thread"],
)
def test_atexit_handlers_registered_before_the_session_run_last(script, tmp_path, exit_source, expected_state):
    entry = script(exit_source + SCRIPTS.open_file_and_spawn_child())[-1]
    transcript = run_bundle(
        [sys.executable, "-c", SCRIPTS.register_handler_before_runtime(), entry], build_startup(), cwd=tmp_path
    )
    assert transcript.state == expected_state
    assert transcript.stdout == "b'complete' -15\n"
    assert transcript.stderr == ""
