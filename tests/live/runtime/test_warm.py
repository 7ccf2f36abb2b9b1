from dagwire.pack.build import pack_entry_script
from harness.runs import Run
from harness.servers import list_fork_servers
from tests.support.coordinators import DAGWIRE_COORDINATOR, IS_WARM_EXPRESSION
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


def test_only_dagwires_coordinator_forks_tasks_and_no_process_state_leaks(airflow, coordinator, tmp_path):
    (tmp_path / "app.py").write_text(SCRIPTS.serve_bundle(is_warm_expression=IS_WARM_EXPRESSION))
    pack_entry_script(tmp_path / "app.py", airflow.dags / "warm")
    results = Run.trigger_dag(airflow, "warm").wait_until_finished().get_xcom("collect")
    servers = list_fork_servers(airflow.home)
    assert any(result["warm"] for result in results) == bool(servers) == (coordinator == DAGWIRE_COORDINATOR)
    assert not any(any(result["leaks"]) for result in results)
    assert len({result["random"] for result in results}) == 24
