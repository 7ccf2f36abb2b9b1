"""The runtime side of an inline task, whose body arrives in the first frame."""
