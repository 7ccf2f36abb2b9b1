from dagwire.errors import DagwireError


class PackError(DagwireError):
    """A failure to build a bundle. The message states the cause and the fix."""
