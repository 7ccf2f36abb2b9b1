"""Static and import-time analysis of a project's source."""
