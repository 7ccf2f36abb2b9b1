"""The Airflow side of an inline task: its source and its environment options."""
