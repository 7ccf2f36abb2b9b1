"""Source fragments and expected values for the dataframe tests on Airflow."""

import sysconfig
from pathlib import Path

_FRAGMENTS = Path(__file__).with_name("fragments")
# For a bundle's source. Adds the tests' site-packages to sys.path, because packing those libraries is slow.
SITE_PACKAGES_SOURCE = f"import sys; sys.path.append({sysconfig.get_path('purelib')!r})\n"
# For a bundle's source and a stock Dag's. pandas is imported only when a task runs.
SALES_SOURCE = (_FRAGMENTS / "sales.py").read_text()
# Handlers and tasks that must not import pandas.
PARCEL_SOURCE = (_FRAGMENTS / "parcel.py").read_text()
EXPECTED_UNPACK_RESULT = [True, True, [[1.5, 2.0]], False, "datetime64[M]", {"name": "Ada"}]
# The values that a stock task receives from list_months and list_contacts.
EXPECTED_STOCK_VALUES = "([datetime.date(2020, 1, 1)], [{'name': 'Ada', 'email': None}])"
EXPECTED_POLARS_RESULT = [[2**60 + 1, None], "Europe/Paris", False]
# For a stock Dag's source.
STUBS_SOURCE = (_FRAGMENTS / "frame_stubs.py").read_text()
