"""Conversion of a Connection to a client library's arguments, matching the hooks of Airflow's providers."""
