"""The task log."""
