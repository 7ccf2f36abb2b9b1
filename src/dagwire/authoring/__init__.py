"""The authoring API: Dags, groups, edges and handlers."""
