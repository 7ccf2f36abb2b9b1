"""The checks that make a library imported by a fork server equal to one imported by each task."""
