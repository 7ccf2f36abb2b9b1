"""Serialization of registered Dags and handlers to the formats that Airflow reads."""
