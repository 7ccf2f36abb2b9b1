"""Benchmarks, one per module with a `main` function. Run them with `make bench`, on an otherwise idle machine."""
