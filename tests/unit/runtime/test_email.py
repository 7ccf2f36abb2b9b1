"""Tests of tasks with email alerts in a deployment that cannot send email."""

import pytest

from dagwire import Bundle, Dag, settings
from dagwire.errors import UsageError
from dagwire.protocol.startup import HostDetails
from dagwire.runtime.task.email import validate_email_support


def test_email_option_is_rejected_only_if_the_email_cannot_be_sent():
    dag, bundle = Dag("d", default_args={"email": "a@example.invalid"}), Bundle()
    dag.task(lambda: None, task_id="alerting")()
    dag.task(lambda: None, task_id="silent", email_on_failure=False, email_on_retry=False)()
    bundle.register(dag)
    alerting_task, silent_task = bundle._registry.graphs["d"].tasks
    validate_email_support(alerting_task, None)
    with settings.override_settings(settings.Settings(is_local=False, resolved={})):
        validate_email_support(silent_task, None)
        validate_email_support(alerting_task, HostDetails({}))
        with pytest.raises(UsageError, match="--coordinator dagwire"):
            validate_email_support(alerting_task, None)
