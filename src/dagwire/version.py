VERSION = "0.2.0.dev0"

# Airflow converts every message for a bundle that declares an older schema, so the newest is the default.
SCHEMA_VERSIONS = ("2026-10-30", "2026-12-01")
SCHEMA_VERSION = SCHEMA_VERSIONS[-1]
