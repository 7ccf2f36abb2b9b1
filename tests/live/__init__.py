"""A package marker, so that the subpackage `operator` does not replace the standard module of that name."""
