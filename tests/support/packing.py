import io
import subprocess
import sys
import zipfile

from uv import find_uv_bin

from dagwire.host.bundle_metadata import read_bundle
from dagwire.pack.build import pack_entry_script

HATCH_BUILD_SYSTEM = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'


def build_pyproject(*dependencies, name="shop", extra_toml=""):
    return f'[project]\nname = "{name}"\nversion = "1.2"\nrequires-python = ">=3.11"\ndependencies = {list(dependencies)}\n{extra_toml}'


def pack_project(directory, **options):
    pack_entry_script(directory / "app.py", directory.parent / f"{directory.name}-bundle", **options)
    return directory.parent / f"{directory.name}-bundle"


def list_archive_members(bundle, part):
    data = bundle.read_bytes()
    offset, size, _ = read_bundle(bundle).config["parts"][part]
    payload = data.split(b"\0", 3)[3]
    return zipfile.ZipFile(io.BytesIO(payload[offset : offset + size])).namelist()


def list_project_files(bundle):
    return [
        name
        for name in list_archive_members(bundle, "app")
        if not name.endswith(f".{sys.implementation.cache_tag}.pyc")
    ]


def run_uv(*arguments, cwd):
    subprocess.run([find_uv_bin(), *arguments, "--quiet"], cwd=cwd, check=True)
