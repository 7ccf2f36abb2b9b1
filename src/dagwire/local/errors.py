from dagwire.errors import DagwireError


class LocalError(DagwireError):
    """The error for a bundle that cannot be loaded or run locally."""
