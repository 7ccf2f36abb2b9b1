def import_six():
    import six  # noqa: F401

    result = 1


def read_data_and_run_scripts():
    import pathlib
    import subprocess
    import sys

    result = [pathlib.Path(sys.prefix, "share", name, "a.txt").read_text() for name in ("lib", "shop")]
    result += [
        subprocess.check_output([sys.prefix + "/bin/lib"], env={}, text=True),
        subprocess.check_output(["shop"], text=True),
    ]


def run_xlrd_script():
    import subprocess
    import sys

    result = subprocess.call([sys.prefix + "/bin/runxlrd.py", "--help"], env={"PATH": "/usr/bin:/bin"})
