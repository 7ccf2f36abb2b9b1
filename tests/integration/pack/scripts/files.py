def open_missing_project_file():
    import helper

    open(helper.__file__ + ".csv")  # noqa: SIM115
