import msgpack
import pytest

from dagwire import Dag, DagError, Label
from tests.integration.serialize.compare import register_and_serialize
from tests.support.peer import build_parse_request
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


def get_edges(dag):
    tasks = (entry["__var"] for entry in register_and_serialize(dag)["dag"]["tasks"])
    return {(task["task_id"], child) for task in tasks for child in task.get("downstream_task_ids", ())}


def test_every_edge_syntax_adds_its_edge():
    dag = Dag("d")
    a, b, c, d, e, f = (dag.empty(name) for name in "abcdef")
    a.before(b, [c]).after(f)
    [b, c] >> Label(d, "both") >> e
    [b] << f
    assert get_edges(dag) == {tuple(pair) for pair in ("ab", "ac", "fa", "bd", "cd", "de", "fb")}
    assert register_and_serialize(dag)["dag"]["edge_info"] == {
        "b": {"d": {"label": "both"}},
        "c": {"d": {"label": "both"}},
    }


def test_override_adds_the_task_again_with_other_options():
    dag = Dag("d")
    task = dag.task(lambda value: value, task_id="first", retries=1)
    task.override(task_id="second", pool="small")(task(1))
    entries = [entry["__var"] for entry in register_and_serialize(dag)["dag"]["tasks"]]
    assert [(entry["retries"], entry.get("pool")) for entry in entries] == [(1, None), (1, "small")]
    assert get_edges(dag) == {("first", "second")}


def test_a_label_never_adds_an_edge():
    dag = Dag("d")
    group = dag.task_group("g")
    group.empty("other")
    group.empty("one") >> Label(dag.empty("z"), "only this")
    assert get_edges(dag) == {("g.one", "z")}


def test_empty_group_without_upstream_resolves_to_its_parent_group():
    dag = Dag("d")
    outer, empty_group = dag.task_group("outer"), dag.task_group("empty_group")
    nested_group = outer.task_group("inner").task_group("spare")
    nested_group >> [dag.empty("load"), outer.empty("a") >> outer.empty("b")]
    dag.empty("first") >> empty_group
    empty_group.task_group("spare") >> dag.empty("last")
    dag.task_group("alone") >> dag.empty("free")
    assert get_edges(dag) == {("outer.a", "outer.b"), ("outer.b", "load"), ("first", "last")}


@pytest.mark.parametrize(
    ("pod", "message"),
    [
        ({"spec": {"containers": [{"name": "base", "image_pull_policy": "Never"}]}}, "the field 'image_pull_policy'"),
        ({"spec": {"nodeSelector": {"my_pool": "a"}}}, "needs containers"),
        ({"containers": []}, "must be a V1Pod"),
    ],
)
def test_invalid_pod_override_is_rejected(pod, message):
    dag = Dag("d")
    dag.empty("t", executor_config={"pod_override": pod})
    with pytest.raises(DagError, match=message):
        register_and_serialize(dag)


def test_refs_in_containers_add_edges_and_arguments_are_copied():
    dag = Dag("d")
    items = [{"first": dag.empty("a")}, (dag.empty("b")["key"],)]
    dag.task(lambda items: None, task_id="t")(items)
    items.append(dag.empty("c"))
    assert get_edges(dag) == {("a", "t"), ("b", "t")}


def test_tasks_use_the_dagwire_queue_unless_the_dag_overrides_it():
    for options, queue in (({}, "dagwire"), ({"queue": "gpu"}, "gpu")):
        dag = Dag("d", **options)
        dag.task_group("loop").loop(max_iterations=2).trigger_dag_run("t", trigger_dag_id="o")
        assert [entry["__var"]["queue"] for entry in register_and_serialize(dag)["dag"]["tasks"]] == [queue, queue]


def test_chain_of_10000_tasks_does_not_exceed_the_recursion_limit():
    dag = Dag("d")
    group = dag.task_group("g")
    ref = setup = group.empty("start").as_setup()
    for index in range(10_000):
        ref = group.task(lambda value: value, task_id=f"t{index}")(ref)
    ref >> group.empty("end").as_teardown(setups=setup)
    group >> dag.empty("after")
    assert len(get_edges(dag)) == 10_003
    assert len(setup._member.find_descendants()) == 10_002


def test_parse_result_is_byte_identical_under_any_hash_seed(run):
    source = SCRIPTS.define_dag_from_sets()
    results = (run(source, build_parse_request(), env={"PYTHONHASHSEED": seed}).requests for seed in "123")
    (encoded,) = {msgpack.packb(requests) for requests in results}
    assert b"upstream_join_id" in encoded
