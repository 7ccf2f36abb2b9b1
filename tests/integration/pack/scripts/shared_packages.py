def print_package_report(package_names):
    import importlib
    import importlib.resources
    import json
    import pkgutil

    report = {}
    for name in package_names:
        package, billing = importlib.import_module(name), importlib.import_module(name + ".billing")
        rates = importlib.resources.files(billing).joinpath("rates.csv").read_text()
        modules = sorted(module.name for module in pkgutil.iter_modules(package.__path__))
        report[name] = [getattr(package, "OWNER", None), billing.VALUE, rates, modules]
    report["data"] = importlib.resources.files("dependency_regular").joinpath("billing/rates.csv").read_text()
    print(json.dumps(report))


def add_child_report(report, code):
    import json
    import subprocess
    import sys

    result = [report, json.loads(subprocess.check_output([sys.executable, "-c", code]))]


def import_shared_packages():
    import migrate  # noqa: F401
    import utils  # noqa: F401
    from northwind import billing  # noqa: F401


def get_package_owners():
    from helper import billing, migrate, utils

    result = [billing.VALUE, migrate.OWNER, utils.OWNER]


def read_project_file():
    import shop

    result = open(shop.__path__[0] + "/../a.sql").read()  # noqa: SIM115
