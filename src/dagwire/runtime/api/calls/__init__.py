"""The client calls, as generators without I/O. `client` wraps each as a blocking and an async method."""
