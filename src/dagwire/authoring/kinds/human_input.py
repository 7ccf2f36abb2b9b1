"""Human-in-the-loop tasks, which occupy no worker while they await a response."""

import logging
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import force_setattr

from dagwire.authoring.config import TaskConfig
from dagwire.authoring.kinds.base import DEFAULT_RESUME_METHOD, Kind, StaticTaskInfo, TaskServices, TaskSuspension
from dagwire.authoring.options import Duration, TaskOptions
from dagwire.authoring.params import merge_params, resolve_params
from dagwire.authoring.task_types import HumanResponse
from dagwire.errors import FailTask, InvalidValue, TaskError
from dagwire.protocol.message import send_request
from dagwire.protocol.outcomes import AwaitInputTask
from dagwire.protocol.requests import CreateHITLDetailPayload, HITLUser
from dagwire.values.conversion.convert import convert_value
from dagwire.values.encoding.encode import encode_for_wire
from dagwire.values.masking import format_excerpt

APPROVE, REJECT = "Approve", "Reject"


class QuestionOptions(TaskOptions, total=False):
    #: Markdown under the title.
    body: str | None
    #: The response that applies after `response_timeout`. If None, the task fails at the timeout.
    defaults: str | Sequence[str] | None
    #: The users who may respond, each as a dict with `id` and `name`. None allows all users.
    assigned_users: Sequence[Mapping[str, str]] | None
    #: The maximum time to wait for a response. None uses `execution_timeout`.
    response_timeout: Duration | None


class ApprovalOptions(QuestionOptions, total=False):
    """The options of `approval`."""

    #: A rejection fails the task, with no retry, instead of skipping its children.
    fail_on_reject: bool
    #: A rejection skips all later tasks but teardowns. When off, it skips only the direct children.
    ignore_downstream_trigger_rules: bool


class HumanInputOptions(QuestionOptions, total=False):
    """The options of `human_input`."""

    #: Lets the person choose several options.
    multiple: bool


class QuestionConfig(TaskConfig, frozen=True, kw_only=True):
    defaults: str | Sequence[str] | None = None
    assigned_users: Sequence[Mapping[str, str]] | None = None
    response_timeout: float | None = None

    def __post_init__(self) -> None:
        if not self.response_timeout:  # as in Airflow, `execution_timeout` then limits the wait
            force_setattr(self, "response_timeout", self.execution_timeout)
            force_setattr(self, "execution_timeout", None)

    @property
    def default_options(self) -> list[str]:
        return [self.defaults] if isinstance(self.defaults, str) else list(self.defaults or ())


class ApprovalConfig(QuestionConfig, frozen=True, kw_only=True):
    fail_on_reject: bool = False
    ignore_downstream_trigger_rules: bool = False


class HumanInputConfig(QuestionConfig, frozen=True, kw_only=True):
    multiple: bool = False


def _run_approval(services: TaskServices[ApprovalConfig]) -> HumanResponse | None:
    response = _await_response(services, multiple=False)
    if response["chosen_options"] == [APPROVE]:
        return response
    if services.config.fail_on_reject:
        raise FailTask("the request was rejected")
    return None if services.skip_downstream(recursive=services.config.ignore_downstream_trigger_rules) else response


def _await_response(services: TaskServices[QuestionConfig], *, multiple: bool) -> HumanResponse:
    """Return the response if the task was resumed. Otherwise request one and suspend the task.

    Only the first process sends the request, because a second request would erase the response.
    """

    def request_response(subject: str, options: list[str], body: str | None = None) -> None:
        _request_response(services, subject, options, body, multiple=multiple)

    if (event := services.get_resume_event()) is None:
        services.bind_body(request_response)()
    if "error" in event:
        raise TaskError(f"nobody answered: {event['error']}")
    try:
        form_values = resolve_params([services.config.params], event.get("params_input") or {})
    except InvalidValue as error:
        raise InvalidValue(f"the answer does not fit the form: {error}") from None
    return HumanResponse(
        chosen_options=event["chosen_options"],
        params_input=form_values,
        responded_at=event["responded_at"],
        responded_by_user=event.get("responded_by_user"),
    )


def _request_response(
    services: TaskServices[QuestionConfig], subject: str, options: Sequence[str], body: str | None, *, multiple: bool
) -> None:
    config = services.config
    form = {
        name: {
            "value": None if param._is_required else param.default,
            "description": param.description and services.mask_secrets(param.description),
            "schema": param.schema,
            "source": "task",
        }
        for name, param in merge_params(config.params).items()
    }
    request = CreateHITLDetailPayload(
        services.details.ti.id,
        list(options),
        services.mask_secrets(subject),
        body and services.mask_secrets(body),
        config.default_options or None,
        multiple,
        encode_for_wire(form, "params", use_envelopes=False),
        convert_value(config.assigned_users or [], list[HITLUser], "assigned_users"),
    )
    services.execute_call(send_request(request))
    services.write_log(logging.INFO, f"Waiting for an answer to: {subject}")
    timeout = float(config.response_timeout) if config.response_timeout else None
    raise TaskSuspension(AwaitInputTask(DEFAULT_RESUME_METHOD, {}, timeout, services.rendered_map_index))


def _validate_question(config: QuestionConfig, task: StaticTaskInfo, *, multiple: bool = False) -> Iterator[str]:
    for name in ("subject", "body"):
        if not isinstance(text := task.arguments.get(name), str | None):
            yield f"{name} must be text, not {format_excerpt(text, 60)}"
    if not all({"id", "name"} <= user.keys() for user in config.assigned_users or ()):
        yield "each of assigned_users is a dict with an 'id' and a 'name'"
    if "options" not in task.arguments:
        return
    choices = task.arguments["options"]
    if not choices or not isinstance(choices, list | tuple) or not all(isinstance(choice, str) for choice in choices):
        yield f"a question needs a list of at least one option, but options is {format_excerpt(choices, 60)}"
    elif not set(config.default_options) <= set(choices):
        yield f"defaults must be among the options, {list(choices)}"
    elif len(config.default_options) > 1 and not multiple:
        yield f"several defaults need multiple=True, but defaults is {config.default_options} and multiple is False"


APPROVAL = Kind(
    get_options_type=lambda: ApprovalOptions,
    config_type=ApprovalConfig,
    airflow_fields={"task_type": "ApprovalOperator"},
    run=_run_approval,
    argument_names=("body",),
    can_skip_downstream=True,
    params_are_form_fields=True,
    validate_task=_validate_question,
)
HUMAN_INPUT = Kind(
    get_options_type=lambda: HumanInputOptions,
    config_type=HumanInputConfig,
    airflow_fields={"task_type": "HITLOperator"},
    run=lambda services: _await_response(services, multiple=services.config.multiple),
    argument_names=("body",),
    params_are_form_fields=True,
    validate_task=lambda config, task: _validate_question(config, task, multiple=config.multiple),
)
