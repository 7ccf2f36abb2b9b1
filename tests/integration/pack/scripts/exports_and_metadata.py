def get_declared_requirements():
    import importlib.metadata

    import private  # noqa: F401

    result = importlib.metadata.requires("shop")
