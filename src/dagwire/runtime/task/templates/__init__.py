"""Jinja templates in task arguments."""
