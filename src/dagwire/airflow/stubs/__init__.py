"""Validation of `@task.stub` tasks against their handlers."""
