"""Execution of one try of a task."""
