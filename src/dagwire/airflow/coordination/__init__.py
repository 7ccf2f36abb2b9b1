"""dagwire's coordinator."""
