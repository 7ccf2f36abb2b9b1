"""Encoding and decoding of the values that Airflow stores, and their conversion to a function's annotations."""
