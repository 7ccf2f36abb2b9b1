"""Responses to Airflow's parse requests, and the manifest."""
