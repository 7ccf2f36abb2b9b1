"""Conversion of uv's installation into files that work in any directory, on any machine like the target."""

import os
import re
import shutil
from collections.abc import Mapping
from importlib import metadata
from importlib.util import cache_from_source
from pathlib import Path

from dagwire.pack.archive import list_files
from dagwire.pack.dependencies.uv import Uv

# uv writes this machine's interpreter into each script, on one line or, for an awkward path, on three.
_SHEBANG = re.compile(rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*python.*\n")
_RELATIVE_SHEBANG = b"""#!/bin/sh\n'''exec' "$(dirname -- "$(realpath -- "$0")")/python" "$0" "$@"\n' '''\n"""
# To Python those lines are a string, which must not precede a docstring and a `__future__` import. BusyBox's env lacks
# -S, so this form is used only for such scripts.
_ONE_LINE_SHEBANG = b"""#!/usr/bin/env -S sh -c 'exec "$(dirname "$(realpath "$0")")/python" "$0" "$@"'\n"""
# These files record the location and time of the installation.
_INSTALL_METADATA_FILES = ("direct_url.json", "uv_cache.json", "uv_build.json")
_URL_USERINFO = re.compile(rb"://[^\s/@:]*:[^\s/@]+@|(?<=https)://[^\s/@]+@")


def make_relocatable(prefix: Path, uv: Uv) -> dict[str, str]:
    """Remove the machine-specific data from the installation in `prefix`. Return the version of each package."""
    packages = prefix / uv.target.site_packages
    if (installed_path := uv.get_site_packages(prefix)) != packages:
        installed_path.parent.rename(packages.parent)
    packages.mkdir(parents=True, exist_ok=True)
    for name in (".lock", "lib64"):
        (prefix / name).unlink(missing_ok=True)
    versions = {}
    for dist_info in sorted(packages.glob("*.dist-info")):
        distribution = metadata.PathDistribution(dist_info)
        if (dist_info / "direct_url.json").exists():
            _remove_url_credentials(dist_info)
        for name in _INSTALL_METADATA_FILES:
            (dist_info / name).unlink(missing_ok=True)
        record_prefixes = tuple(f"{dist_info.name}/{name},".encode() for name in _INSTALL_METADATA_FILES)
        record = (dist_info / "RECORD").read_bytes()
        lines = [line for line in record.splitlines(keepends=True) if not line.startswith(record_prefixes)]
        _replace_file(dist_info / "RECORD", re.sub(rb"(?m)^(\.\./\.\./\.\./bin/.*),.*,\d*", rb"\1,,", b"".join(lines)))
        versions[distribution.name] = distribution.version
    for path in list_files(prefix / "bin").values():
        with path.open("rb") as file:
            shebang = _SHEBANG.match(file.read(4096))
        if shebang:
            script = path.read_bytes()[shebang.end() :]
            _replace_file(path, (_ONE_LINE_SHEBANG if b"__future__" in script else _RELATIVE_SHEBANG) + script)
    return versions


def _remove_url_credentials(dist_info: Path) -> None:
    """Remove passwords and tokens from the URLs in METADATA, where a build copies each `name @ URL` requirement."""
    content, replacement_count = _URL_USERINFO.subn(b"://", (dist_info / "METADATA").read_bytes())
    if replacement_count:
        _replace_file(dist_info / "METADATA", content)
        record = (dist_info / "RECORD").read_bytes()
        _replace_file(dist_info / "RECORD", re.sub(rb"(?m)^([^/\n]+\.dist-info/METADATA),.*,\d*", rb"\1,,", record))


def _replace_file(path: Path, content: bytes) -> None:
    """Replace `path` with a new file that contains `content`, since the old one may be a hard link into uv's cache."""
    mode = path.stat().st_mode
    path.unlink()
    path.write_bytes(content)
    path.chmod(mode)


def copy_files(files: Mapping[str, Path], directory: Path) -> None:
    for parent in {(directory / name).parent for name in files}:
        parent.mkdir(parents=True, exist_ok=True)
    for name, source in files.items():
        shutil.copyfile(source, directory / name)
        (directory / name).chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)


def symlink_files(files: Mapping[str, Path], directory: Path) -> None:
    """Link `files` into `directory` for read-only use, with their bytecode, since compiling is the slowest step."""
    links = {f"{directory}/{name}": str(source) for name, source in files.items()}
    for link, source in list(links.items()):
        if source.endswith(".py") and os.path.exists(cached := cache_from_source(source)):
            links[cache_from_source(link)] = cached
    for parent in set(map(os.path.dirname, links)):
        os.makedirs(parent, exist_ok=True)
    for link, source in links.items():
        os.symlink(source, link)
