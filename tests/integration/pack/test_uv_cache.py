"""uv's cache for an account whose home directory cannot be created."""

import os
import sys
from pathlib import Path

import pytest

from dagwire.pack.dependencies.uv import Uv
from dagwire.pack.target import choose_target


@pytest.fixture
def uv(tmp_path, monkeypatch):
    for name in ("UV_CACHE_DIR", "XDG_CACHE_HOME", "UV_NO_CACHE", "UV_CONFIG_FILE", "UV_NO_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", f"{os.devnull}/home")
    return Uv(choose_target("{}.{}".format(*sys.version_info), None), sys.executable, tmp_path)


def test_uv_runs_without_a_home_directory(uv):
    assert "pytest" in uv.run_command("pip", "list", "--python", sys.executable)


def test_configured_cache_directory_is_kept(uv, tmp_path):
    (tmp_path / "uv.toml").write_text(f'cache-dir = "{tmp_path}/configured"\n')
    assert Path(uv.run_command("cache", "dir").strip()).name == "configured"
