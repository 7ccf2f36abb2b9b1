"""The requirements and install options of an EnvironmentSpec, with the files that they include read in."""

import os
import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from dagwire.environments.credentials import strip_credentials
from dagwire.environments.spec import EnvironmentSpec
from dagwire.errors import DagwireError

_FILE_OPTIONS = {
    **dict.fromkeys(("-r", "--requirement", "--requirements"), "-r"),
    **dict.fromkeys(("-c", "--constraint", "--constraints"), "-c"),
    **dict.fromkeys(("-e", "--editable"), "-e"),
}
_LOCATION_OPTIONS = ("-f", "--find-links", "-i", "--index-url", "--extra-index-url")
# The patterns are compiled on first use, since each task's process imports this module and most lines match none.
_OPTION = r"(?s)(--[a-z0-9-]+|-[a-zA-Z])[\s=]*(.*)"
_COMMENT = r"(^|\s)#.*"
_VARIABLE = r"\$\{([A-Z0-9_]+)\}"


class RequirementSet(NamedTuple):
    lines: list[str]
    """The lines of a requirements file that includes no local file."""
    constraints: list[str]
    options: list[str]
    """The install options, except those that became `lines` or `constraints`."""


def split_option(text: str) -> tuple[str, str]:
    """Return the name and the attached value of the option `text`, or two empty strings if it is not an option."""
    match = re.fullmatch(_OPTION, text) if text.startswith("-") else None
    return (match[1], match[2]) if match else ("", "")


def read_requirements(spec: EnvironmentSpec) -> RequirementSet:
    """Return the requirements of `spec`, with `${NAME}` expanded and the contents of each included file."""
    requirements, arguments = RequirementSet([], [], []), iter(spec.install_options)
    texts = list(spec.requirements)
    for argument in arguments:
        name, value = split_option(argument)
        if name in _FILE_OPTIONS and not (value := value or next(arguments, "")).endswith(".toml"):
            texts.append(f"{_FILE_OPTIONS[name]} {value}")
        else:
            requirements.options.extend([name, value] if name in _FILE_OPTIONS else [argument])
    visited = set[tuple[str, bool]]()

    def add_lines(text: str, directory: str, *, is_constraint: bool) -> None:
        uncommented = "\n".join(_strip_comment(line.lstrip("\ufeff")) for line in text.splitlines())
        for raw_line in uncommented.replace("\\\n", " ").splitlines():
            line = _expand_variables(raw_line).strip()
            name, value = split_option(line)
            value = unquote(urlsplit(value).path) if value.startswith("file://") else value.strip("\"'")
            is_local = bool(value) and "://" not in value
            if is_local and _FILE_OPTIONS.get(name) in ("-r", "-c"):
                path = os.path.abspath(os.path.join(directory, value))
                is_constraint_file = is_constraint or _FILE_OPTIONS[name] == "-c"
                if (identity := (os.path.realpath(path), is_constraint_file)) not in visited:
                    visited.add(identity)
                    add_lines(_read_included_file(path), os.path.dirname(path), is_constraint=is_constraint_file)
                continue
            if is_local and name in _LOCATION_OPTIONS and not os.path.isabs(value):
                path = os.path.join(directory, value)
                line = f"{name} {os.path.abspath(path if os.path.exists(path) else value)}"
            if line:
                (requirements.constraints if is_constraint else requirements.lines).append(line)

    add_lines("\n".join(texts), "", is_constraint=False)
    return requirements


def _strip_comment(line: str) -> str:
    return re.sub(_COMMENT, "", line) if "#" in line else line


def _expand_variables(line: str) -> str:
    return re.sub(_VARIABLE, lambda match: os.environ.get(match[1], match[0]), line) if "$" in line else line


def _read_included_file(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read()
        return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8")
    except (OSError, UnicodeError) as error:
        raise DagwireError(
            f"cannot read {strip_credentials(path)}, which the requirements include: {error}. "
            "Give the absolute path of a text file that exists on the worker"
        ) from None
