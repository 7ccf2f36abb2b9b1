"""The checksum of the launcher and its cache modules. Bundles share a fork server only if theirs are equal."""

import hashlib
from pathlib import Path

from dagwire.launcher.launcher import CACHE_MODULES


def compute_launcher_checksum() -> str:
    package = Path(__file__).parent.parent
    names = ["launcher/launcher.py", *(f"runtime/cache/{name}.py" for name in CACHE_MODULES)]
    return hashlib.sha256(b"\0".join((package / name).read_bytes() for name in names)).hexdigest()[:16]
