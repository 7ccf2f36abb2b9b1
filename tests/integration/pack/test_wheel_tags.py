"""Compatibility of a bundle's declared platform with each of its wheels, including those that uv built from source."""

import platform
import subprocess
from importlib import metadata

import pytest

from dagwire.pack.dependencies.wheels import check_wheel
from dagwire.pack.errors import PackError
from dagwire.pack.target import choose_target

ARCHITECTURE = platform.machine()
# glibc added this function in 2.34.
NEEDS_GLIBC_2_34 = "extern void closefrom(int); void close_all(void) { closefrom(3); }"


def check_wheel_tags(tmp_path, platform, *tags):
    (tmp_path / "METADATA").write_text("Name: fast\nVersion: 1.0\n")
    (tmp_path / "WHEEL").write_text("Wheel-Version: 1.0\n" + "".join(f"Tag: {tag}\r\n" for tag in tags))
    return check_wheel(metadata.PathDistribution(tmp_path), choose_target("3.12", platform))


def build_shared_library(tmp_path, name, source):
    """Compile `source` to `name`, and return the .dist-info directory of a wheel built from an sdist that contains it."""
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / name], input=source.encode(), check=True)
    (dist_info := tmp_path / "fast-1.0.dist-info").mkdir()
    (dist_info / "RECORD").write_text(f"{name},,\n")
    (dist_info / "uv_build.json").write_text("{}")
    return dist_info


@pytest.mark.parametrize(
    ("platform", "compatible_tag", "incompatible_tag"),
    [
        ("linux-x86_64", "cp312-cp312-linux_x86_64", "cp311-cp311-linux_x86_64"),
        ("linux-x86_64", "cp38-abi3-manylinux2014_x86_64", "cp38-abi3-macosx_11_0_x86_64"),
        ("linux-x86_64", "cp38-abi3-manylinux_2_28_x86_64", "cp38-abi3-musllinux_1_2_x86_64"),
        ("linux-x86_64-musl", "cp38-abi3-musllinux_1_2_x86_64", "cp38-abi3-manylinux_2_28_x86_64"),
        ("x86_64-manylinux_2_28", "cp38-abi3-manylinux_2_28_x86_64", "cp38-abi3-manylinux_2_34_x86_64"),
        ("linux-aarch64", "cp312-cp312-manylinux_2_17_aarch64.manylinux2014_aarch64", "cp312-cp312-linux_x86_64"),
        ("linux-aarch64", "py2.py3-none-any", "py3-none-macosx_11_0_universal2"),
        ("macos-aarch64", "cp312-cp312-macosx_11_0_arm64", "cp312-cp312-linux_aarch64"),
        ("macos-aarch64", "py3-none-macosx_10_9_universal2", "cp312-cp312t-macosx_11_0_arm64"),
    ],
)
def test_a_wheel_requires_at_least_one_compatible_tag(tmp_path, platform, compatible_tag, incompatible_tag):
    check_wheel_tags(tmp_path, platform, incompatible_tag, compatible_tag)
    with pytest.raises(PackError, match=r"fast 1\.0 has no wheel for Python 3\.12"):
        check_wheel_tags(tmp_path, platform, incompatible_tag)


@pytest.mark.parametrize(
    ("platform", "tag", "expected"),
    [
        ("linux-x86_64", "cp38-abi3-manylinux_2_34_x86_64", (2, 34)),
        ("linux-x86_64", "cp38-abi3-manylinux_2_28_x86_64.manylinux2014_x86_64", (2, 17)),
        ("linux-x86_64", "py3-none-any", None),
        ("linux-x86_64-musl", "cp38-abi3-musllinux_1_2_x86_64", None),
        ("macos-aarch64", "cp38-abi3-macosx_14_0_arm64", (14, 0)),
    ],
)
def test_the_oldest_tag_determines_the_minimum_os_version(tmp_path, platform, tag, expected):
    assert check_wheel_tags(tmp_path, platform, tag) == expected


@pytest.mark.parametrize("tag", [f"cp38-abi3-linux_{ARCHITECTURE}", "py3-none-any"])
def test_a_built_wheels_platform_is_read_from_its_binaries(tmp_path, tag):
    dist_info = build_shared_library(tmp_path, "libfast.so", NEEDS_GLIBC_2_34)
    assert check_wheel_tags(dist_info, f"linux-{ARCHITECTURE}", tag) == (2, 34)
    with pytest.raises(PackError, match=r"libfast\.so is built for \w+ with glibc"):
        check_wheel_tags(dist_info, f"linux-{ARCHITECTURE}-musl", tag)
    with pytest.raises(PackError, match=r"requires glibc 2\.34, and --platform names glibc 2\.28"):
        check_wheel_tags(dist_info, f"{ARCHITECTURE}-manylinux_2_28", tag)
    with pytest.raises(PackError, match="has no wheel"):
        check_wheel_tags(dist_info, "macos-aarch64", tag)


def test_an_extension_module_with_a_glibc_suffix_is_rejected_for_musl(tmp_path):
    dist_info = build_shared_library(tmp_path, f"fast.cpython-312-{ARCHITECTURE}-linux-gnu.so", "int number;")
    with pytest.raises(PackError, match="with glibc"):
        check_wheel_tags(dist_info, f"linux-{ARCHITECTURE}-musl", f"cp312-cp312-linux_{ARCHITECTURE}")
