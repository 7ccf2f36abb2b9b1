"""The startup code that runs between the launcher and the entry script."""
