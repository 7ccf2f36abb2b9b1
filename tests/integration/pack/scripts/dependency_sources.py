def get_six_version():
    import six

    result = six.__version__


def get_private_package_version():
    import dagwire_private

    result = dagwire_private.VERSION


def get_library_versions():
    import library
    import six

    result = [library.N, six.__version__]


def get_extra_package_version():
    import extra

    result = extra.VERSION
