"""Conversion of decoded values to the types that annotations name."""
