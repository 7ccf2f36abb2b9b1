"""Sales reports, on libraries that cannot be installed beside Airflow."""
