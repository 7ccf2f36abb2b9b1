"""Installation of a project's dependencies and of dagwire's runtime."""
