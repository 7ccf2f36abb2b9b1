"""Code that is copied into each bundle as source text, and runs before anything is unpacked.

These modules may use only the standard library, and must run far enough on an old Python to report the version
mismatch.
"""
