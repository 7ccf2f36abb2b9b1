"""The relay, which serves a bundle's requests through `airflow.sdk`."""
