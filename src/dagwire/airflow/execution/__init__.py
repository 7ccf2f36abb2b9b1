"""Execution of a bundle under the operator."""
