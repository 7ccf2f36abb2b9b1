"""Print how a model with an unset field is stored for a mapped `@task.dagwire`, for each kind of downstream task."""

import json
from unittest.mock import patch

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

from dagwire.airflow import DagwireOperator
from dagwire.airflow.relay.dataframes import TagStorer
from dagwire.values.wire_format import TaggedDict


def store_contact(operator_class, **arguments):
    with DAG("contacts"), patch("dagwire.airflow.preparation._validate_call"):  # no bundle is needed
        sender = DagwireOperator(task_id="sender", bundle="contacts")
        reader = DagwireOperator.partial(task_id="reader", bundle="contacts").expand(op_args=sender.output)
        reader >> operator_class(task_id="last", **arguments)
    contact = TaggedDict({"email": None}, unset_keys=["email"])
    return TagStorer(sender, [[contact]]).store_tagged_value(contact, dict(contact))


print(json.dumps({"empty": store_contact(EmptyOperator), "stock": store_contact(BashOperator, bash_command="true")}))
