"""Tests that encoded values are decoded in `Kit` results and templates, where no parameter receives them."""

from dagwire import Dag
from dagwire.testing import Kit


def test_kit_returns_the_decoded_value():
    assert Kit().call(lambda: [b"a"]).value == [b"a"]


def test_template_receives_the_decoded_value():
    dag = Dag("d")
    templated_ref = dag.task(lambda text: text, task_id="t")("{{ ti.xcom_pull('up').decode() }}")
    dag.task(lambda: b"a", task_id="up")() >> templated_ref
    assert Kit(xcoms={"up": b"a"}).call(templated_ref).value == "a"
