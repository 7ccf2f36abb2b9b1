"""Utilities that run a stock Airflow on the loopback interface for the demo, the tests and the benchmarks."""
