"""The interpreter and machine that a bundle is built for."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from packaging.tags import Tag, cpython_tags

from dagwire.launcher.launcher import describe_interpreter
from dagwire.pack.errors import PackError

OsVersion = tuple[int, int]
"""The major and minor version of glibc or macOS."""
_LEGACY_MANYLINUX = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}


@dataclass(frozen=True)
class Target:
    version: str
    machine: str
    """The platform in the launcher's notation, such as linux-x86_64."""
    uv_platform: str | None
    patch: int | None = None
    """The third number of the version. Markers and `requires-python` may depend on it."""
    glibc_limit: OsVersion | None = None
    """The glibc version that --platform names, if any. No binary may require a newer one."""

    @property
    def architecture(self) -> str:
        return self.machine.split("-")[1]

    @property
    def libc(self) -> str | None:
        """The C library, "glibc" or "musl", or None unless the target is Linux."""
        if not self.machine.startswith("linux"):
            return None
        return "musl" if self.machine.endswith("-musl") else "glibc"

    @property
    def full_version(self) -> str:
        return f"{self.version}.{self.patch or 0}"

    @property
    def description(self) -> str:
        return f"Python {self.version} on {self.machine}"

    @property
    def site_packages(self) -> str:
        return f"lib/python{self.version}/site-packages"

    @property
    def markers(self) -> dict[str, str]:
        """The values against which a requirement's environment markers are evaluated."""
        system, architecture = self.machine.split("-")[:2]
        architecture = "arm64" if self.machine == "darwin-aarch64" else architecture
        python = {"python_version": self.version, "python_full_version": self.full_version}
        return python | {"sys_platform": system, "platform_system": system.title(), "platform_machine": architecture}

    @property
    def is_this_machine(self) -> bool:
        return self.machine == choose_target(None, None).machine

    def supports_tag(self, tag: Tag) -> bool:
        """Return whether the target supports the ABI and platform of `tag`.

        The Python tag is ignored, since a WHEEL file often names an older Python than the wheel's file name does.
        """
        version = tuple(map(int, self.version.split(".")))
        abis = {supported_tag.abi for supported_tag in cpython_tags(version, [f"cp{version[0]}{version[1]}"], ["any"])}
        system, architecture = self.markers["sys_platform"], self.markers["platform_machine"]
        is_same_system = ("macosx" in tag.platform) == (system == "darwin")
        is_same_platform = is_same_system and tag.platform.endswith((architecture, "universal2"))
        has_other_libc = tag.platform.startswith("manylinux" if self.libc == "musl" else "musllinux")
        return tag.abi in abis and (tag.platform == "any" or (is_same_platform and not has_other_libc))


def parse_os_version(platform: str) -> OsVersion | None:
    """Return the glibc or macOS version in a wheel's platform tag or a uv platform name, or None if it has none."""
    match = re.search(r"(?:manylinux|macosx)_(\d+)_(\d+)|manylinux\d+", platform)
    if not match:
        return None
    return (int(match[1]), int(match[2])) if match[1] else _LEGACY_MANYLINUX.get(match[0])


def describe_platform(config: Mapping[str, Any]) -> str:
    """Return the requirements in the bundle's `config`, such as "Python 3.14 on linux-x86_64 with glibc 2.17 ..."."""
    if not (minimum := config.get("min_os_version")):
        return str(config["needs"])
    name, (major, minor), _ = minimum
    return f"{config['needs']} with {name} {major}.{minor} or later"


def choose_target(python: str | None, platform: str | None) -> Target:
    version = re.fullmatch(r"(3\.(\d+))(\.\d+)?", python or "{}.{}".format(*sys.version_info))
    if not version or int(version[2]) < 11:
        raise PackError(f"--python takes a version from 3.11 up, such as 3.12, not {python!r}")
    patch = int(version[3][1:]) if version[3] else None
    glibc_limit = parse_os_version(platform.lower()) if platform and "linux" in platform.lower() else None
    return Target(version[1], *_parse_platform(platform), patch, glibc_limit)


def _parse_platform(platform: str | None) -> tuple[str, str | None]:
    if platform is None:
        return describe_interpreter().rpartition(" ")[2], None
    name = platform.lower()
    is_mac = any(word in name for word in ("mac", "darwin"))
    is_arm = any(word in name for word in ("aarch64", "arm64"))
    is_intel = any(word in name for word in ("x86_64", "x86-64", "amd64"))
    if not (is_mac or "linux" in name) or not (is_arm or is_intel or name in ("linux", "macos")):
        raise PackError(
            f"unknown --platform {platform!r}. Use linux-x86_64, linux-aarch64, linux-x86_64-musl, "
            "macos-aarch64, or a uv name such as x86_64-manylinux_2_34"
        )
    architecture = "aarch64" if is_arm or name == "macos" else "x86_64"
    if is_mac:
        return f"darwin-{architecture}", f"{architecture}-apple-darwin"
    if "musl" in name:
        return f"linux-{architecture}-musl", f"{architecture}-unknown-linux-musl"
    policy = re.search(r"manylinux(2014|_2_\d+)", name)
    return f"linux-{architecture}", f"{architecture}-{policy[0] if policy else 'manylinux_2_28'}"
