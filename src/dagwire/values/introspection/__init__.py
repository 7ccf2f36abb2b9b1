"""Inspection of annotations, record classes and function signatures."""
