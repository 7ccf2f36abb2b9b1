"""The libraries that are preloaded with no option. `make test-preload` shows warm and cold results equal for each.

Hosts import this module for each task, so it imports nothing.
"""

TESTED_PACKAGES = frozenset(
    "boto3 duckdb httpx numpy pandas pyarrow pydantic requests scipy sklearn sqlalchemy".split()
)
# tests/integration/launch/test_inline_warm_hooks.py tests these, for inline tasks.
TESTED_AIRFLOW_MODULES = (
    "airflow.exceptions",
    "airflow.hooks.base",
    "airflow.providers.amazon.aws.hooks.s3",
    "airflow.providers.http.hooks.http",
    "airflow.providers.postgres.hooks.postgres",
    "airflow.sdk",
)
# Test suites, build tools, and subpackages that warn on import or that wrap a library with threads or devices.
_UNTESTED_SUBMODULES = frozenset(
    "cffi conftest crt cuda distutils experimental externals f2py flight jvm matlib misc mypy polars_io testing "
    "tests".split()
)
# Importing one of these has no effect on a later import, so a library that follows it may be imported before it.
INERT_STANDARD_MODULES = frozenset(
    "__future__ abc argparse array ast asyncio base64 binascii bisect bz2 calendar cmath codecs collections "
    "collections.abc concurrent concurrent.futures configparser contextlib contextvars copy csv dataclasses datetime "
    "decimal difflib email enum errno fnmatch fractions functools gc getpass glob gzip hashlib heapq hmac html http "
    "http.client importlib importlib.metadata importlib.resources importlib.util inspect io ipaddress itertools json "
    "logging lzma math mimetypes multiprocessing numbers operator os os.path pathlib pickle platform pprint queue "
    "random re secrets shlex shutil signal socket sqlite3 ssl stat statistics string struct subprocess sys tarfile "
    "tempfile textwrap threading time tomllib traceback types typing unicodedata urllib urllib.error urllib.parse "
    "urllib.request uuid warnings weakref xml xml.etree xml.etree.ElementTree zipfile zlib zoneinfo".split()
)


def is_tested_module(name: str) -> bool:
    """Return whether `name` is a tested package or module of Airflow, or one of its public submodules."""
    package, *submodules = name.split(".")
    is_listed = package in TESTED_PACKAGES or any(f"{name}.".startswith(f"{n}.") for n in TESTED_AIRFLOW_MODULES)
    return is_listed and not any(
        submodule.startswith("_") or submodule in _UNTESTED_SUBMODULES for submodule in submodules
    )
