"""A native task's e-mail alerts. Only dagwire's coordinator can send them, because they use Airflow's mailer."""

import logging
import re

from dagwire import settings
from dagwire.authoring.config import TaskConfig
from dagwire.authoring.graph import TaskNode
from dagwire.errors import UsageError
from dagwire.protocol.outcomes import Mail
from dagwire.protocol.startup import HostDetails
from dagwire.runtime.api.task_state import TaskExecutionState

_MAX_ERROR_LENGTH = 100_000


def validate_email_support(task: TaskNode, host: HostDetails | None) -> None:
    config = task.config
    if config.email and (config.email_on_failure or config.email_on_retry) and not _can_send_email(host):
        raise UsageError(
            f"task {task.id!r} of Dag {task.graph.dag_id!r} has email, which Airflow's own coordinator cannot send. "
            "Install dagwire in Airflow and apply `dagwire config --coordinator dagwire`, "
            "or send it from on_failure_callback"
        )


def prepare_email(state: TaskExecutionState, error: BaseException, *, is_retry: bool) -> Mail | None:
    """Return the e-mail about `error` to attach to the outcome, or None. A local run only logs the recipients."""
    config = state.job.config
    if not isinstance(config, TaskConfig) or not config.email or not _can_send_email(state.dispatcher.host):
        return None
    if not (config.email_on_retry if is_retry else config.email_on_failure):
        return None
    addresses = re.split("[,;]", config.email) if isinstance(config.email, str) else config.email
    recipients = [address.strip() for address in addresses if address.strip()]
    if settings.get_settings().is_local:
        event = "retry" if is_retry else "failure"
        state.write_log(logging.WARNING, f"Airflow would mail this {event} to {', '.join(recipients)}")
        return None
    return Mail(recipients, state.sanitize_text(_format_error(error), _MAX_ERROR_LENGTH), config.owner)


def _can_send_email(host: HostDetails | None) -> bool:
    return settings.get_settings().is_local or bool(host and not host.operator)


def _format_error(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # a broken __str__ must not prevent the outcome
        return type(error).__name__
