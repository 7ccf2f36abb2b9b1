import json
import logging
import multiprocessing
import os
import sys
import warnings


def configure_library_logging():
    logging.getLogger("acme_fixture").setLevel(logging.ERROR)
    logging.getLogger("acme_fixture.engine").addHandler(logging.StreamHandler())
    inherited_level = logging.getLogger("acme_other").getEffectiveLevel()


def print_process_state():
    is_imported = "acme_fixture" in sys.modules
    import acme_fixture

    logging.getLogger("acme_fixture").warning("below the library's level")
    logging.getLogger("acme_fixture.engine").error("written once")
    warnings.warn("a warning", stacklevel=1)
    state = {
        "is_imported": is_imported,
        "inherited_level": acme_fixture.inherited_level,
        "root_handlers": len(logging.root.handlers),
        "path": sys.path,
        "variables": dict(os.environ),
        "argv": [sys.argv, sys.orig_argv],
        "finders": [getattr(finder, "__name__", type(finder).__name__) for finder in sys.meta_path],
    }
    print(json.dumps(state))


def print_spawned_result():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(json.dumps(pool.map(abs, [-3])))


def print_helper_value():
    import acme_helper

    print(json.dumps(acme_helper.VALUE))


def import_optional_helper():
    try:
        from acme_helper import VALUE
    except ImportError:
        VALUE = None


def print_library_value():
    import acme_fixture

    print(json.dumps(acme_fixture.VALUE))


def print_hook_state(module_name, class_name):
    is_preloaded = module_name in sys.modules
    hook_class = getattr(__import__(module_name, fromlist=[class_name]), class_name)
    from airflow.sdk import conf

    hook = hook_class()
    connection = hook.get_connection("warehouse")
    hook.log.info("The password is %s", connection.password)
    hook.log.debug("below the level")
    logging.getLogger("acme").warning("The key is %s", conf.get("api", "secret_key"))
    state = [connection.host, connection.password, conf.get("core", "dags_folder"), sys.path, dict(os.environ)]
    print(json.dumps({"is_preloaded": is_preloaded, "state": state}))


def log_during_import():
    logging.getLogger("acme_fixture").warning("The key is %s", "fixture-api-key")
    logging.getLogger("acme_fixture").debug("below the level")


def register_secret():
    from dagwire.runtime.airflow_shim.patches import _forward_secret

    _forward_secret("fixture-token", None)


def log_registered_secret():
    logging.getLogger("acme").warning("The token is %s", "fixture-token")
