"""Popular data packages with unusual pins or layouts, and one offline API call for each."""

import sys
from dataclasses import dataclass, field

from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


@dataclass
class Project:
    name: str
    requirements: str
    rationale: str
    call: str  # runs in an empty home directory, and sets `result`
    expected: object
    telemetry_opt_out: dict[str, str] = field(default_factory=dict)
    python: str = "{}.{}".format(*sys.version_info)  # old releases need an old Python


SMALL_PROJECTS = [
    Project(
        "singer-python",
        "singer-python==6.8.0",
        "The project pins jsonschema 2, which lacks the drafts that Params use.",
        SCRIPTS.call_singer_python(),
        {"id": 7, "at": "2026-01-02T03:04:00.000000Z"},
    ),
    Project(
        "tap-marketo",
        "tap-marketo==2.9.4",
        "The project pins pendulum 1 and jsonschema 2, and some of its dependencies are built from source.",
        SCRIPTS.call_tap_marketo(),
        ["2020-01-02T03:04:05+00:00", "2020-01-04"],
    ),
    Project(
        "nbconvert",
        "nbconvert==7.18.0",
        "The project's templates are data files under sys.prefix, and its exporters are entry points.",
        SCRIPTS.call_nbconvert(),
        ["Weekly sales"],
    ),
]

LARGE_PROJECTS = [
    Project(
        "singer-sdk",
        "singer-sdk[msgspec]==0.55.0",
        "The project depends on msgspec, the one library that a bundle always needs.",
        SCRIPTS.call_singer_sdk(),
        [{"id": 1}, {"id": 2}],
    ),
    Project(
        "snowflake",
        "snowflake-connector-python==3.17.4",
        "The project is a namespace package with a C++ extension, vendored libraries and an upper bound on cffi.",
        SCRIPTS.call_snowflake(),
        ["select ';';", "select 2;"],
        {"AWS_EC2_METADATA_DISABLED": "true"},
    ),
    Project(
        "airbyte-cdk",
        "airbyte-cdk==0.90.0",
        "The project pins jsonschema 3, pendulum 2 and pydantic 1, and renders Jinja templates.",
        SCRIPTS.call_airbyte_cdk(),
        "lyon/202601",
        {"LANGCHAIN_TRACING_V2": "false"},
        python="3.11",
    ),
    Project(
        "dlt",
        "dlt[duckdb]==1.34.0",
        "The project has an extra, finds plugins by entry point, and uses pendulum and croniter itself.",
        SCRIPTS.call_dlt(),
        5,
        {"RUNTIME__DLTHUB_TELEMETRY": "false"},
    ),
    Project(
        "dbt",
        "dbt-core==1.10.23 dbt-duckdb==1.12.0",
        "Several distributions share the dbt package, its macros are SQL files, and it is run as a script.",
        SCRIPTS.call_dbt(),
        42,
        {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false"},
        python="3.11",
    ),
    Project(
        "sqlfluff",
        "sqlfluff==4.6.1 jinja2==3.1.4",
        "The project's rules are entry points, and it runs here on a Jinja older than dagwire's.",
        SCRIPTS.call_sqlfluff(),
        "SELECT a FROM {{ 'shops' }}\n",
    ),
    Project(
        "great-expectations",
        "great-expectations==1.25.0",
        "The project reads its version and schemas from files in its package, and depends on pandas and SciPy.",
        SCRIPTS.call_great_expectations(),
        [30],
        {"GX_ANALYTICS_ENABLED": "false"},
    ),
    Project(
        "soda-core",
        "soda-core-duckdb==3.5.6",
        "Two distributions share the soda namespace, and the project sets upper bounds on ruamel.yaml and DuckDB.",
        SCRIPTS.call_soda_core(),
        {"row_count = 3": "pass", "row_count > 5": "fail"},
        python="3.11",
    ),
    Project(
        "pandera",
        "pandera[pandas]==0.37.1 structlog==24.4.0",
        "The project's backend comes from an extra, and it runs here with a structlog older than dagwire's.",
        SCRIPTS.call_pandera(),
        [30],
    ),
    Project(
        "papermill",
        "papermill==2.7.0 ipykernel==7.4.0",
        "The project finds its kernel in a data file under sys.prefix, and starts it with the environment's Python.",
        SCRIPTS.call_papermill(),
        "42 PREFIX",
    ),
    Project(
        "scikit-learn",
        "scikit-learn==1.10.0",
        "The project links libraries in sibling directories, contains compressed data sets, and starts worker processes.",
        SCRIPTS.call_scikit_learn(),
        0.97,
    ),
    Project(
        "lightgbm",
        "lightgbm==4.7.0",
        "The project loads its library by path with ctypes, and that needs the system's libgomp.",
        SCRIPTS.call_lightgbm(),
        [0, 1],
    ),
    Project(
        "mlflow",
        "mlflow-skinny==3.19.0",
        "The distribution and package names differ, imports are lazy, and some module names resemble secret files.",
        SCRIPTS.call_mlflow(),
        {"loss": 0.25},
        {"MLFLOW_DISABLE_TELEMETRY": "true"},
    ),
    Project(
        "geospatial",
        "geopandas==1.2.1 pyproj==3.8.0 rasterio==1.5.2",
        "The project's wheels contain copies of GDAL and PROJ, which load their databases by relative path.",
        SCRIPTS.call_geospatial_libraries(),
        [111319, 111319],
        {"PROJ_NETWORK": "OFF"},
    ),
    Project(
        "prefect",
        "prefect==2.14.21 griffe==0.47.0",
        "The project pins anyio 3, pendulum 2 and croniter 2.",
        SCRIPTS.call_prefect(),
        ["2026-01-05T06:00:00+00:00", "2026-01-12T06:00:00+00:00"],
        {"PREFECT_SERVER_ANALYTICS_ENABLED": "false"},
        python="3.11",
    ),
    Project(
        "dagster",
        "dagster==1.13.35",
        "The project uses structlog itself, and depends on gRPC and database migrations that are found by path.",
        SCRIPTS.call_dagster(),
        5,
        {"DAGSTER_DISABLE_TELEMETRY": "true"},
    ),
    Project(
        "luigi",
        "luigi==3.8.1",
        "The project sets up logging and signal handlers in the process that runs it.",
        SCRIPTS.call_luigi(),
        [True, "hello"],
    ),
    Project(
        "kedro",
        "kedro==1.7.0",
        "The project replaces the logging set-up at import, and contains a project template with hidden files.",
        SCRIPTS.call_kedro(),
        5,
        {"KEDRO_DISABLE_TELEMETRY": "true"},
    ),
]
