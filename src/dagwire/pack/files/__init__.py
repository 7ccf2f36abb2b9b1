"""Selection of the project files to pack."""
