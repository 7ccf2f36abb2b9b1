"""The validation that `register` performs, including the errors that Airflow would not detect."""

from dagwire.authoring.graph import Graph, raise_validation_errors
from dagwire.authoring.handler import ANY_DAG, TaskHandler
from dagwire.authoring.options import HandlerOptions
from dagwire.authoring.validation.calls import CallChecker, validate_function, validate_handler_function
from dagwire.authoring.validation.graph import validate_mapping, validate_schedule, validate_structure
from dagwire.authoring.validation.options import OptionChecker, validate_id_syntax, validate_options


def validate_definitions(graphs: list[Graph], handlers: list[TaskHandler]) -> None:
    option_checker, call_checker = OptionChecker(), CallChecker()
    # The remaining validators assume that every option has the correct type.
    raise_validation_errors([error for graph in graphs for error in option_checker.validate_graph(graph)])
    errors = []
    for graph in graphs:
        errors += [graph.format_error(None, text) for text in validate_schedule(graph.config)]
        for validate in (validate_structure, validate_mapping, call_checker.validate_graph):
            errors += [graph.format_error(member, text) for member, text in validate(graph)]
    for handler in handlers:
        handler_errors = [
            *(() if handler.dag_id == ANY_DAG else validate_id_syntax(handler.dag_id, "Dag")),
            *validate_id_syntax(handler.task_id, "task"),
            *validate_options(HandlerOptions, handler._explicit_options),
            *(list(validate_function(handler.fn)) or validate_handler_function(handler.fn)),
        ]
        errors += map(handler._format_error, handler_errors)
    raise_validation_errors(errors)
