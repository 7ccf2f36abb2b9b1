"""The coordinator protocol: frames, messages and their order. The package does no I/O, so both peers can use it."""
