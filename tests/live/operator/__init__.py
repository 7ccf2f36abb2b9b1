"""A package marker, so that the package-scoped Airflow stops after its last test."""
