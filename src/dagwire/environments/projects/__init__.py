"""The environment of `project=`: the locked dependencies of a uv project, and its own packages."""
