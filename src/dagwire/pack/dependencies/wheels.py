"""Checks of installed wheels: file conflicts, support for the target, and the minimum glibc or macOS version."""

import csv
import re
from collections import defaultdict
from email import message_from_string
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.tags import parse_tag

from dagwire.pack.dependencies.elf import read_elf
from dagwire.pack.errors import PackError
from dagwire.pack.target import OsVersion, Target, parse_os_version


def find_conflicting_distributions(site_packages: Path) -> list[str]:
    """Return the distributions to reinstall, in order, so that conflicting files come from the last name in sort order.

    Wheels may ship the same path with different contents. uv installs in parallel, so timing would decide the result.
    """
    hashes: dict[str, dict[str, str]] = defaultdict(dict)
    for distribution in distributions(path=[str(site_packages)]):
        name = distribution.name.lower()
        for path, digest, *_ in filter(None, csv.reader((distribution.read_text("RECORD") or "").splitlines())):
            hashes[path][name] = digest or name  # a file without a hash may differ
    return sorted({max(by_name) for by_name in hashes.values() if len(set(by_name.values())) > 1})


def check_wheel(distribution: Distribution, target: Target) -> OsVersion | None:
    """Return the minimum glibc or macOS version of `distribution`. Raise PackError if it cannot run on `target`.

    A manylinux, musllinux or macosx tag is trusted. A wheel that was built from source has the tag `linux_*` or `any`,
    which names no C library, so its binaries are inspected.
    """
    lines = message_from_string(distribution.read_text("WHEEL") or "").get_all("Tag", [])
    tags = [tag for line in lines for tag in parse_tag(line.strip())]
    platforms = {tag.platform for tag in tags if target.supports_tag(tag)}
    if tags and not platforms:
        raise _create_error(distribution, target, f"its tag is {tags[0]}")
    if any(platform.startswith("musllinux") for platform in platforms):
        return None
    if versions := [version for platform in platforms if (version := parse_os_version(platform))]:
        minimum: OsVersion | None = min(versions)
    elif (is_built := _is_built_locally(distribution)) or platforms - {"any"}:
        minimum = _check_binaries(distribution, target, is_portable="any" in platforms or not is_built)
    else:
        return None
    if minimum and target.glibc_limit and minimum > target.glibc_limit:
        reason = "it requires glibc {}.{}, and --platform names glibc {}.{}".format(*minimum, *target.glibc_limit)
        raise _create_error(distribution, target, reason)
    return minimum


def _is_built_locally(distribution: Distribution) -> bool:
    is_from_sdist = distribution.read_text("uv_build.json") is not None
    return is_from_sdist or '"file:' in (distribution.read_text("direct_url.json") or "")


def _check_binaries(distribution: Distribution, target: Target, *, is_portable: bool) -> OsVersion | None:
    """Return the minimum glibc version of the ELF files. If `is_portable`, some may target other platforms."""
    versions: list[OsVersion | None] = []
    mismatches = []
    for file in distribution.files or ():
        if not (path := Path(file.locate())).is_file() or not (binary := read_elf(path)):
            continue
        # CPython imports an extension module only if its suffix names the interpreter's C library.
        suffix = re.search(r"\.cpython-.*-linux-(gnu|musl)\.so$", file.name)
        libc = suffix[1].replace("gnu", "glibc") if suffix else binary.libc
        if target.libc and binary.architecture == target.architecture and libc in (None, target.libc):
            versions.append(binary.glibc_version)
        elif binary.architecture == target.architecture or is_portable:
            mismatches.append(f"{file} is built for {binary.architecture or 'another CPU'} with {libc or 'Linux'}")
    if mismatches and not (is_portable and versions):
        raise _create_error(distribution, target, mismatches[0])
    return max(filter(None, versions), default=None)


def _create_error(distribution: Distribution, target: Target, reason: str) -> PackError:
    return PackError(
        f"{distribution.name} {distribution.version} has no wheel for {target.description}: {reason}. "
        "Choose a version that has one, or pack on such a machine"
    )
