"""The channel to the supervisor, and the dispatch of calls over it."""
