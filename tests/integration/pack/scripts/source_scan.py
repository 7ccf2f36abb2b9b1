def import_libraries():
    import pendulum  # noqa: F401

    try:
        import jinja2
    except ImportError:
        jinja2 = None


def get_imported_names():
    import helper

    result = [helper.pendulum.__name__, helper.jinja2.__name__]
