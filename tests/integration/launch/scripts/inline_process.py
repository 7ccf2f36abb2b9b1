import builtins
import json
import os
import subprocess
import sys


def print_version():
    print(json.dumps(sys.version_info[:2]))


def print_executable():
    print(json.dumps([sys.executable, os.environ.get("WRAPPED")]))


def print_private_library_use():
    from dagwire.runtime.task.templates import macros, rendering

    date = macros.optional_libraries.import_library("pendulum").datetime(2026, 1, 2).add(days=1)
    text = rendering.SandboxedEnvironment().from_string("{{ date.day }}").render(date=date)
    print(json.dumps([text, sorted({"jinja2", "pendulum", "dateutil"} & sys.modules.keys())]))


def print_pendulum_module():
    from dagwire.optional_libraries import import_library

    print(json.dumps(import_library("pendulum").__name__))


def print_msgspec_version():
    import msgspec

    from dagwire.runtime.parse import inputs  # a module that the startup does not import

    print(json.dumps([msgspec.__version__, inputs.msgspec.__version__]))


def print_shadowing_modules(names):
    import importlib

    origins = [getattr(importlib.import_module(name), "ORIGIN", "standard") for name in names]
    from dagwire.runtime.task.templates import rendering  # imports several of `names` for the first time

    text = rendering.SandboxedEnvironment().from_string("{{ [1] | tojson }} {{ [2] | random }}").render()
    origins += [getattr(__import__(name), "ORIGIN", "standard") for name in names]
    print(json.dumps([sorted(set(origins)), text]))


def print_import_function_type():
    print(json.dumps(type(builtins.__import__).__name__))


def print_library_value():
    import launch_library

    print(json.dumps(launch_library.VALUE))


def print_child_import():
    code = "import launch_library; print(launch_library.VALUE)"
    print(json.dumps(subprocess.check_output([sys.executable, "-c", code], text=True).strip()))


def print_loaders():
    names = ("dagwire.runtime.process.session", "logging", "msgspec.json")
    print(json.dumps([type(sys.modules[name].__loader__).__name__ for name in names]))


def print_late_import_bytecode_path():
    from importlib.util import cache_from_source

    from dagwire.host.spawn import __file__ as path

    print(json.dumps(cache_from_source(path)))


def print_library_bytecode_path():
    from importlib.util import cache_from_source

    import launch_library

    print(json.dumps(cache_from_source(launch_library.__file__)))
