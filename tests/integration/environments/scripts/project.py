import importlib.metadata
import json
import subprocess
import sys


def report_project():
    import dagwire_member
    import dagwire_pinned
    import dagwire_sales

    script_output = subprocess.check_output([sys.executable.rpartition("/")[0] + "/sales"], text=True)
    names = sorted(f"{package.name} {package.version}" for package in importlib.metadata.distributions())
    modules = dagwire_sales, dagwire_member
    values = [module.VALUE for module in modules], [module.__file__ for module in modules]
    print(json.dumps([*values, dagwire_pinned.VERSION, script_output, names]))


def define_package(value):
    VALUE = value

    def main():
        print(VALUE)


def print_value():
    import dagwire_sales

    print(dagwire_sales.VALUE)


def print_generated_version():
    from dagwire_sales.generated import __version__

    print(__version__, importlib.metadata.version("dagwire-sales"))


def list_imported_modules(project):
    from dagwire.environments.environment import lease_environment
    from dagwire.environments.spec import EnvironmentSpec

    sys.addaudithook(lambda event, _: event == "subprocess.Popen" and sys.exit("a subprocess was started"))
    lease_environment(EnvironmentSpec(project=project, system_site_packages=False), None)
    print([name for name in sys.modules if name == "uv" or name.startswith("dagwire.pack")])
