"""The only package that uses Airflow's private names.

Each module imports only what its callers need, because a new pod pays for every import. `coordinator` and
`supervisor` require Airflow 3.4. tests/integration/airflow/test_adapter.py checks that each name exists.
"""
