"""One module for each task kind. `authoring.dag.Scope` imports each on first use."""
