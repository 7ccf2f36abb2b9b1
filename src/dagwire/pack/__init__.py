"""The packer, which builds a project into one executable bundle file."""
