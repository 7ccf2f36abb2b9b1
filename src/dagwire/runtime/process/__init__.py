"""The process lifecycle: the session, cancellation and shutdown."""
