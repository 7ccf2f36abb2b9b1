"""Patches for an Airflow that a project depends on for provider hooks. They apply only when it is imported."""
