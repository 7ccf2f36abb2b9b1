"""Encoding of Python values as JSON with Airflow's envelopes, and decoding."""
