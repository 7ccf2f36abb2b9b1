"""The steps that run uv. They import `pack`, so a task whose environment is ready must not import them."""
