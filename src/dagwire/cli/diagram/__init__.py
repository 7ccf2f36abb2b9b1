"""Drawing a Dag."""
