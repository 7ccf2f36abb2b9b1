"""The local runner: in-memory implementations of Airflow's API server, scheduler and triggerer."""
