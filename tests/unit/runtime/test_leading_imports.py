"""The imports at the start of a function, which select the libraries that a fork server preloads."""

from pathlib import Path

import pytest

from dagwire.runtime.forkserver.leading_imports import find_leading_imports, resolve_modules


def find_imports(body: str, explicit_names: tuple[str, ...] = (), keyword: str = "def") -> tuple[str, ...]:
    module = compile(f"{keyword} run_task(value=None): {body}", "dag.py", "exec")
    code = next(constant for constant in module.co_consts if isinstance(constant, type(module)))
    return find_leading_imports(code, explicit_names)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("import pandas as pd, numpy", ("pandas", "numpy")),
        ("'A docstring.'; import json, os.path; from dagwire import get_client; import pandas", ("pandas",)),
        ("from scipy import stats, linalg as la", ("scipy.stats", "scipy.linalg")),
        ("import scipy.sparse.linalg as solvers; import numpy", ("scipy.sparse.linalg", "numpy")),
        ("import numpy; import numpy; return lambda: (numpy, value)", ("numpy",)),
        ("global numpy; import numpy; import pandas", ("numpy", "pandas")),
        ("import numpy; import gevent; import requests", ("numpy",)),
        ("import numpy; numpy.seterr(all='raise'); import pandas", ("numpy",)),
        ("import os; os.environ['OMP_NUM_THREADS'] = '1'; import numpy", ()),
        ("limit = 0; import numpy", ()),
        ("from .numpy import array", ()),
        ("import this; import numpy", ()),
        ("import dagwire.airflow; import numpy", ()),
        ("return 1", ()),
    ],
)
def test_leading_imports_end_at_any_other_statement(body: str, expected: tuple[str, ...]) -> None:
    assert find_imports(body) == expected


def test_coroutine_function_has_leading_imports() -> None:
    assert find_imports("import httpx", keyword="async def") == ("httpx",)


def test_extended_arguments_do_not_end_the_list() -> None:
    body = "".join(f"from os import name_{index}; " for index in range(300)) + "import numpy"
    assert find_imports(body) == ("numpy",)


def test_explicit_name_does_not_end_the_list() -> None:
    assert find_imports("import acme.models; import numpy", ("acme",)) == ("acme.models", "numpy")


def test_names_are_reduced_to_installed_modules(tmp_path: Path) -> None:
    (tmp_path / "scipy/stats").mkdir(parents=True)
    (tmp_path / "scipy/version.py").touch()
    names = ["scipy.stats.norm", "scipy.stats.beta", "scipy.version", "scipy.test", "pandas", "scipy.other"]
    assert resolve_modules(names, [str(tmp_path)]) == ("scipy.stats", "scipy.version", "scipy")
