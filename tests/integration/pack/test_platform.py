"""The minimum glibc version in a packed bundle, and Pythons whose platlibdir is lib64."""

import os
import platform
import subprocess
import sys

from dagwire.host.bundle_metadata import read_bundle
from dagwire.pack.dependencies.relocation import make_relocatable
from dagwire.pack.dependencies.uv import Uv, can_run_locally
from dagwire.pack.target import choose_target, describe_platform
from tests.support.packed import run_code
from tests.support.packing import pack_project
from tests.support.wheels import write_wheel


def test_a_bundle_fails_to_start_on_an_older_glibc(project_factory):
    """Pack a wheel whose file name has an installable tag, and whose WHEEL file requires a newer glibc."""
    directory = project_factory()
    newer_glibc_tag = f"py3-none-manylinux_2_999_{platform.machine()}"
    wheel = write_wheel(directory / "wheels", "fast", tag=newer_glibc_tag)
    wheel = wheel.rename(wheel.with_name(wheel.name.replace("2_999", "2_17")))
    (directory / "requirements.txt").write_text(wheel.as_uri())
    bundle = pack_project(directory)
    config = read_bundle(bundle).config
    assert describe_platform(config).endswith("with glibc 2.999 or later")
    assert "needs glibc 2.999 or later for fast 1.0" in run_code(bundle).stderr
    assert not can_run_locally(config)


def test_the_minimum_glibc_version_includes_private_libraries(minimal_bundle):
    config = read_bundle(minimal_bundle).config
    assert config["min_os_version"][0] == "glibc"
    assert can_run_locally(config)


def test_a_lib64_python_installs_every_package_under_lib(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    target = choose_target(None, None)
    (tmp_path / "venv" / target.site_packages / "lib64.pth").write_text("import sys; sys.platlibdir = 'lib64'")
    pure_wheel = write_wheel(tmp_path, "pure")
    native_wheel = write_wheel(tmp_path, "native", tag=f"py3-none-linux_{platform.machine()}")
    uv = Uv(target, str(tmp_path / "venv/bin/python"), tmp_path)
    uv.install_packages(prefix := tmp_path / "prefix", str(pure_wheel), str(native_wheel))
    assert make_relocatable(prefix, uv) == {"native": "1.0", "pure": "1.0"}
    assert not os.path.lexists(prefix / "lib64")
