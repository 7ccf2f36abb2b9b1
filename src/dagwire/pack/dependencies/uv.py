"""A wrapper of the uv command, which reads the user's index settings."""

import os
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from dagwire.launcher.launcher import is_os_supported
from dagwire.pack.dependencies.wheels import find_conflicting_distributions
from dagwire.pack.errors import PackError
from dagwire.pack.target import Target, choose_target

# Found before any thread starts: the search uses sysconfig, whose first use is not safe in two threads.
_UV = find_uv_bin()
# These would hide a lock that is out of date, or select another project or environment.
_IGNORED_VARIABLES = ("UV_FROZEN", "UV_LOCKED", "UV_SYSTEM_PYTHON", "UV_PROJECT", "UV_WORKING_DIR")


class KilledError(PackError):
    """The termination of uv or a build backend by a signal, which implies nothing about the project."""


def find_python(version: str) -> str | None:
    if version == "{}.{}".format(*sys.version_info):
        return sys.executable
    command = [_UV, "python", "find", "--no-project", "--no-python-downloads", version]
    process = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    if process.returncode == 0:
        return process.stdout.strip()
    if process.returncode < 0:
        raise KilledError(f"signal {-process.returncode} ended uv while it searched for Python {version}. Pack again")
    # pyenv hides the versions that are not selected.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    return next((str(path) for path in sorted(pyenv.glob(f"versions/{version}.*/bin/python{version}"))), None)


def _lacks_cache_directory(variables: Mapping[str, str], working_directory: Path) -> bool:
    """Return whether uv would use its default cache directory under `variables`, and cannot write to it."""
    home = variables.get("HOME") or os.path.expanduser("~")
    directory = Path(variables.get("XDG_CACHE_HOME") or f"{home}/.cache", "uv").absolute()
    existing_path = next(path for path in (directory, *directory.parents) if os.path.exists(path))
    if existing_path.is_dir() and os.access(existing_path, os.W_OK):
        return False
    process = subprocess.run(
        [_UV, "cache", "dir"], cwd=working_directory, env=variables, capture_output=True, check=False
    )
    return os.fsdecode(process.stdout).rstrip("\n") == str(directory)


def get_patch_version(python: str) -> int:
    if python == sys.executable:
        return sys.version_info.micro
    return int(subprocess.check_output([python, "-IS", "-c", "import sys; print(sys.version_info.micro)"]))


def can_run_locally(config: Mapping[str, Any]) -> bool:
    """Return whether this machine has the Python and platform that the bundle with `config` requires."""
    python = find_python(config["version"])
    is_new_enough = python is not None and get_patch_version(python) >= config.get("least_patch", 0)
    is_same_platform = config["needs"] == choose_target(config["version"], None).description
    return is_new_enough and is_same_platform and is_os_supported(dict(config))


@dataclass(frozen=True)
class Uv:
    target: Target
    python: str
    """The interpreter that builds source distributions. Its version may differ from the target's."""
    working_directory: Path
    """The directory in which uv finds its settings and resolves relative paths."""
    unset_variables: Iterable[str] = ()

    def install_packages(self, prefix: Path, *arguments: str, link_mode: str = "copy") -> None:
        """Install `arguments` into `prefix` in a virtual environment's layout.

        `link_mode` defaults to copying, since a write to a hard link would modify uv's cache.
        """
        # If the platlibdir of `python` is lib64, this merges platlib into purelib. Every Python searches lib.
        (prefix / "lib").mkdir(parents=True, exist_ok=True)
        if not (prefix / "lib64").is_symlink():
            (prefix / "lib64").symlink_to("lib")
        command = ["pip", "install", *self._get_target_arguments(prefix), "--link-mode", link_mode, *arguments]
        self.run_command(*command)
        base_command = [argument for argument in command if argument != "--reinstall"]
        for name in find_conflicting_distributions(self.get_site_packages(prefix)):
            self.run_command(*base_command, "--reinstall-package", name)

    def find_unsatisfied(self, *arguments: str, prefix: Path | None = None) -> str | None:
        """Return uv's report if `pip install` with `arguments` would fail or install a package, and otherwise None.

        The environment is `prefix`, or by default that of `python`. Nothing is changed or downloaded.
        """
        target = self._get_target_arguments(prefix) if prefix else ["--python", self.python, "--break-system-packages"]
        process = self.run_process(["pip", "install", "--dry-run", "--offline", *target, *arguments], {})
        is_satisfied = process.returncode == 0 and not re.search(r"^ \+ ", process.stderr, re.MULTILINE)
        return None if is_satisfied else process.stderr.strip()

    def _get_target_arguments(self, prefix: Path) -> list[str]:
        platform = ["--python-platform", self.target.uv_platform] if self.target.uv_platform else []
        version = ["--python-version", self.target.full_version]
        return ["--prefix", str(prefix), "--python", self.python, *version, *platform]

    def get_site_packages(self, prefix: Path) -> Path:
        """Return site-packages in `prefix`. Its path has the version of `python` until `make_relocatable` runs."""
        return next(prefix.glob("lib/python*/site-packages"), prefix / self.target.site_packages)

    def run_command(self, *arguments: str) -> str:
        # A variable, since uv 0.8 rejects the option. There, `Installer` replaces each editable install afterwards.
        variables = {} if "UV_NO_EDITABLE" in self.unset_variables else {"UV_NO_EDITABLE": "1"}
        process = self.run_process(arguments, variables)
        if process.returncode < 0 or (process.returncode and "signal: " in process.stderr):
            raise KilledError(f"a signal ended uv or its build, perhaps for lack of memory:\n{process.stderr.strip()}")
        # After this warning uv ignores the whole file, and with it the project's indexes and constraints.
        if process.returncode or "during settings discovery" in process.stderr:
            message = f"cannot install the dependencies for {self.target.description}:\n{process.stderr.strip()}"
            if re.search(r"Failed to parse|unsupported schema version|Required uv version", process.stderr):
                message += (
                    f"\nThis is uv {metadata.version('uv')}. If the project is written for another version, install "
                    "that uv beside dagwire, in an environment without Airflow's constraints"
                )
            raise PackError(message)
        return process.stdout

    def run_process(self, arguments: Iterable[str], variables: dict[str, str]) -> subprocess.CompletedProcess[str]:
        """Run uv with `arguments` and the additional `variables`, and capture its output."""
        command, variables = self.prepare_process(arguments, os.environ, variables)
        return subprocess.run(
            command,
            cwd=self.working_directory,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )

    def prepare_process(
        self, arguments: Iterable[str], inherited: Mapping[str, str], variables: dict[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        """Return the command for `arguments`, and its environment: the applicable `inherited` ones and `variables`."""
        ignored = {*self.unset_variables, *_IGNORED_VARIABLES}
        applicable = {name: value for name, value in inherited.items() if name not in ignored}
        command = [_UV, *arguments, "--no-progress", "--color", "never", "--no-python-downloads"]
        has_cache_option = any(str(argument).startswith("--cache-dir") for argument in command)
        # A `run_as_user` account may have no home directory.
        if not has_cache_option and _lacks_cache_directory(applicable | variables, self.working_directory):
            variables = {"UV_NO_CACHE": "1"} | variables
        return command, applicable | variables | {"UV_COMPILE_BYTECODE": "0"}
