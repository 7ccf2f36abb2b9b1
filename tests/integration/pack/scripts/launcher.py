def get_helper_path():
    import helper

    result = helper.__file__


def list_loaded_modules():
    import sys

    result = list(sys.modules)


def define_lazy_packaging_helper():
    def import_packaging():
        from packaging import version  # noqa: F401


def list_compiled_files():
    import sys

    compiled = []
    sys.addaudithook(lambda event, arguments: event == "compile" and compiled.append(arguments[1].rpartition("/")[2]))
    from packaging import _elffile, version  # noqa: F401

    result = [
        [name for name in compiled if name.endswith(".py")],
        version.parse.__code__.co_filename == version.__file__,
    ]


def get_helper_value_and_source():
    import helper

    result = [helper.VALUE, open(helper.__file__).read()]  # noqa: SIM115


def define_lazy_home_writer_helper():
    def import_home_writer():
        import home_writer  # noqa: F401


def create_file_in_home_directory():
    import pathlib

    (pathlib.Path.home() / "marker").touch()


def get_sys_prefix():
    import sys

    result = sys.prefix


def import_msgspec_in_subprocess():
    import subprocess
    import sys

    import helper  # noqa: F401

    result = subprocess.call([sys.executable, "-c", "import msgspec"])


def find_modules_in_child_processes():
    import multiprocessing
    import subprocess
    import sys

    expression = "[bool(__import__('importlib.util').util.find_spec(n)) for n in 'pytest from_pythonpath from_user_site helper msgspec'.split()]"
    result = [
        eval(expression),
        eval(subprocess.check_output([sys.executable, "-c", f"print({expression})"], cwd="/")),
    ]
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            result.append(pool.apply(eval, [expression]))


def import_helper_after_signal(signal_path):
    import os
    import time

    print("ready")
    while not os.path.exists(signal_path):
        time.sleep(0.01)
    import helper

    result = helper.VALUE
