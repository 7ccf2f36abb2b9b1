"""The uv command, run on a worker for one task.

Invariants:
- A credential reaches uv only in an environment variable or a file without a name, and is removed from its output.
- uv's cache stores whole URLs except their credentials, so a URL with a token selects a temporary cache.
- uv and its build backends are killed when the call ends, even if this process is killed.
"""

import base64
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from dagwire.environments.credentials import UrlCredentials, find_credentials, list_secrets, list_tokens, redact_secrets
from dagwire.environments.installation.indexes import UvConfiguration, configure_uv
from dagwire.environments.installer_settings import list_uv_files
from dagwire.environments.lock_urls import list_expanded_urls
from dagwire.environments.requirements import RequirementSet, read_requirements, split_option
from dagwire.environments.spec import EnvironmentSpec, Interpreter, OutputHandler
from dagwire.pack.dependencies.uv import Uv
from dagwire.pack.target import choose_target
from dagwire.runtime.cache.procfs import read_bytes_or_empty

# Kills its process group when its standard input is closed.
_WATCHDOG_COMMAND = ("/bin/sh", "-c", "read -r line; kill -s KILL 0")
# Removes the directory $0 when its standard input is closed. The second attempt follows the termination of uv.
_CLEANUP_COMMAND = ("/bin/sh", "-c", 'read -r line; rm -rf "$0" || { sleep 1; rm -rf "$0"; }')
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--no-index", "--trusted-host")
_BUILD_OPTIONS = ("--no-binary", "--only-binary")


@dataclass(frozen=True, kw_only=True)
class TaskUv(Uv):
    """A Uv with the indexes and the credentials of a task."""

    requirements: RequirementSet
    configuration: UvConfiguration
    secrets: list[str] = field(repr=False)
    tokens: list[str] = field(repr=False)
    """Those of `secrets` that are in the path or the query of a URL."""
    report_output: OutputHandler
    exit_stack: ExitStack
    descriptors: list[int] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"TaskUv({self.python!r})"  # the other fields have credentials

    def write_anonymous_file(self, text: str) -> str:
        """Return a path at which uv reads `text`. The file has no name, so a killed task leaves no copy of it."""
        file = self.exit_stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        file.write(text.encode())
        self.descriptors.append(file.fileno())
        return f"/dev/fd/{file.fileno()}"

    def list_index_options(self) -> list[str]:
        """Return the options that select the indexes and the connections to them."""
        return self.configuration.index_options

    def install_packages(self, prefix: Path, *arguments: str, link_mode: str = "copy") -> None:
        super().install_packages(prefix, *arguments, *self.list_index_options(), link_mode=link_mode)

    def run_process(
        self, arguments: Iterable[str], variables: dict[str, str], *, allows_python_downloads: bool = False
    ) -> subprocess.CompletedProcess[str]:
        """Run uv with `arguments` and the additional `variables`, and pass its messages to `report_output`."""
        command, variables = self.prepare_process(arguments, self.configuration.variables, variables)
        if allows_python_downloads:
            command.remove("--no-python-downloads")
        for descriptor in self.descriptors:  # on macOS, opening /dev/fd/N shares the offset
            os.lseek(descriptor, 0, os.SEEK_SET)
        messages = []
        with tempfile.TemporaryFile() as stdout, ExitStack() as exit_stack:
            watchdog = exit_stack.enter_context(
                subprocess.Popen(_WATCHDOG_COMMAND, stdin=subprocess.PIPE, env={}, process_group=0)
            )
            process = exit_stack.enter_context(
                subprocess.Popen(
                    command,
                    cwd=self.working_directory,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=subprocess.PIPE,
                    encoding="utf-8",
                    errors="replace",
                    pass_fds=self.descriptors,
                    process_group=watchdog.pid,
                )
            )
            assert watchdog.stdin is not None
            assert process.stderr is not None
            exit_stack.callback(watchdog.stdin.close)  # runs before the wait for uv
            for line in process.stderr:
                messages.append(redact_secrets(re.sub(r"/dev/fd/\d+", "requirements", line.rstrip()), self.secrets))
                if "--quiet" not in command:
                    self.report_output(messages[-1])
            process.wait()
            stdout.seek(0)
            return subprocess.CompletedProcess(command, process.returncode, stdout.read().decode(), "\n".join(messages))


@contextmanager
def open_uv(
    spec: EnvironmentSpec, interpreter: Interpreter | None, report_output: OutputHandler, *, reads_lines: bool = False
) -> Iterator[TaskUv]:
    """Yield a TaskUv for `spec` and `interpreter`, which defaults to the running one.

    `reads_lines` states that uv will be given the requirements file. Otherwise its options become install options.
    """
    if spec.index_urls:  # uv splits a list of indexes at spaces, and would report a part of such a password
        urls = (re.sub(r"://[^/]*@", lambda match: match[0].replace(" ", "%20"), url) for url in spec.index_urls)
        spec = spec._replace(index_urls=tuple(urls))
    requirements = read_requirements(spec)
    lines = [*requirements.lines, *requirements.constraints]
    options = list(requirements.options)
    if not reads_lines:
        pairs = [pair for pair in map(split_option, lines) if pair[0] in (*_INDEX_OPTIONS, *_BUILD_OPTIONS)]
        options[:0] = ["=".join(filter(None, (name, value.strip("\"'")))) for name, value in pairs]
    configuration = configure_uv(spec, options, lines)
    variable_credentials = filter(find_credentials, configuration.variables.values())
    text = "\n".join([*lines, *options, *(spec.index_urls or ()), *variable_credentials])
    version = interpreter.version if interpreter else sys.version_info[:3]
    tokens = _list_task_tokens(spec, [*lines, *options], configuration.variables)
    with ExitStack() as exit_stack:
        if tokens:
            configuration.variables.update(UV_NO_CACHE="1", TMPDIR=exit_stack.enter_context(open_private_directory()))
        uv = TaskUv(
            choose_target(".".join(map(str, version)), None),
            interpreter.executable if interpreter else sys.executable,
            Path(spec.project or os.getcwd()),
            requirements=requirements,
            configuration=configuration,
            secrets=[*list_secrets(text), *tokens],
            tokens=tokens,
            report_output=report_output,
            exit_stack=exit_stack,
        )
        credentials = find_credentials("\n".join([*(spec.index_urls or ()), *options, *lines]))
        _add_git_credentials(configuration.variables, credentials)
        if credentials and not reads_lines:
            configuration.variables["NETRC"] = uv.write_anonymous_file(_format_netrc(credentials))
        yield uv


def _list_task_tokens(spec: EnvironmentSpec, texts: list[str], variables: dict[str, str]) -> list[str]:
    """Return the tokens in the URLs of `spec`, of its lines and options in `texts`, and of uv's settings."""
    settings = [value for name, value in variables.items() if name.startswith("UV_")]
    settings += (read_bytes_or_empty(path).decode(errors="replace") for path in list_uv_files())
    tokens = list_tokens("\n".join([*texts, *(spec.index_urls or ()), *settings]))
    return tokens + list_tokens("\n".join(list_expanded_urls(spec)), includes_file_paths=True)


@contextmanager
def open_private_directory() -> Iterator[str]:
    """Yield a temporary directory that is removed when the block ends, even if this process is killed."""
    directory = tempfile.mkdtemp(prefix="dagwire-")
    command = [*_CLEANUP_COMMAND, directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env={"PATH": os.defpath}, process_group=0):
        yield directory


def _add_git_credentials(variables: dict[str, str], credentials: list[UrlCredentials]) -> None:
    """Add the `credentials` of Git URLs to `variables`, since uv would put those of a URL on Git's command line."""
    count = int(variables.get("GIT_CONFIG_COUNT") or 0)
    by_origin = {item.scheme[4:] + item.host: item for item in credentials if item.scheme.startswith("git+")}
    for number, (origin, item) in enumerate(by_origin.items(), count):
        token = base64.b64encode(f"{item.username}:{item.password}".encode()).decode()
        variables[f"GIT_CONFIG_KEY_{number}"] = f"http.{origin}/.extraHeader"
        variables[f"GIT_CONFIG_VALUE_{number}"] = f"Authorization: Basic {token}"
        variables["GIT_CONFIG_COUNT"] = str(number + 1)


def _format_netrc(credentials: list[UrlCredentials]) -> str:
    """Return the user's netrc file with `credentials` added, for the URLs of a lock file, which have none."""

    def quote_value(value: str) -> str:
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'

    lines = [read_bytes_or_empty(os.environ.get("NETRC") or os.path.expanduser("~/.netrc")).decode(errors="replace")]
    for item in credentials:
        host = item.host.lower() if item.host.endswith("]") else item.host.lower().rsplit(":", 1)[0]
        lines.append(f"machine {host} login {quote_value(item.username)} password {quote_value(item.password)}\n")
    return "\n\n".join(lines)
