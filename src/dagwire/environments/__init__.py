"""The virtual environments of inline tasks: resolution, building, caching and launch. Nothing here imports Airflow."""
