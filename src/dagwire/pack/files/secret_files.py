"""Detection of secret files, by name or by content."""

import mmap
import re
from pathlib import Path

from pathspec import GitIgnoreSpec

_SECRET_NAMES = GitIgnoreSpec.from_lines(
    """
    .env .env.* *.env *.env.* !*.env.py .envrc .netrc .pypirc .npmrc .pgpass .git-credentials .ssh/ .aws/ .azure/
    .kube/ .docker/ .gnupg/ *.key *.p12 *.pfx *.p8 *.jks *.keystore *.keytab *.kdbx *.ppk id_rsa* id_dsa* id_ecdsa*
    id_ed25519* *.tfstate *.tfstate.* *.tfvars credentials credentials.json client_secret*.json secrets.json
    secrets.toml secrets.yaml secrets.yml kubeconfig airflow.cfg airflow.db pip.conf uv.toml connections.json
    connections.y*ml variables.json pgpass pgpass.conf netrc _netrc
    simple_auth_manager_passwords.json* !credentials/
    """.split()
)
_BACKUP_SUFFIX = re.compile(r"(~|[._-](bak|backup|old|orig|save|copy|tmp|swp)\d*|\.\d+)+$", re.IGNORECASE)
_KEY_HEADER = rb"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----"
_PRIVATE_KEY = re.compile(_KEY_HEADER)
# Source code may mention the header, so there the key's first line must match too.
_PRIVATE_KEY_IN_CODE = re.compile(_KEY_HEADER + rb"(?:[^-]|-(?!-)){0,160}?[A-Za-z0-9+/]{40}")
_PASSWORD_IN_URL = re.compile(
    rb"""://[^\s/:@?#"']{0,256}:(?!%\(\w+\)s@|%[A-Z_]{3,}%@)[^\s/@?#"'$<{*][^\s/@?#"']{0,1024}@(?!sha256:)"""
    rb"""(?<!driver://user:pass@)"""  # the placeholder in every alembic.ini
)
_SETTINGS_SUFFIXES = ".txt .in .toml .cfg .ini .conf .json .yaml .yml .properties .lock".split()


def strip_backup_suffix(name: str) -> str:
    return _BACKUP_SUFFIX.sub("", name) or name


def has_secret_name(name: str) -> bool:
    return _SECRET_NAMES.match_file(name) or _SECRET_NAMES.match_file(strip_backup_suffix(name))


def contains_secret(path: Path) -> bool:
    suffix = Path(strip_backup_suffix(path.name)).suffix
    if suffix == ".so" or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if (_PRIVATE_KEY_IN_CODE if suffix == ".py" else _PRIVATE_KEY).search(content):
            return True
        return suffix in _SETTINGS_SUFFIXES and bool(_PASSWORD_IN_URL.search(content))
