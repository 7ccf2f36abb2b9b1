"""The host's side of warm starts: finding, using and starting the fork servers of this machine and user."""
