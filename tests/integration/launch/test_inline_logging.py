"""`logging.basicConfig` in an inline task whose environment has no Airflow."""

import pytest

from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


@pytest.mark.parametrize("script_name", ["log_to_filename", "log_to_handler", "log_unless_configured"])
def test_basic_config_sets_the_destination(create_environment, run_inline, script_name):
    assert run_inline(getattr(SCRIPTS, script_name)(), create_environment().python).value == "audit record\n"
