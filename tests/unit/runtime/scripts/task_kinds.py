from dagwire import Dag


def define_empty_dag():
    dag = Dag("d")


def define_trigger_with_timezone(run_date):
    dag = Dag("d", timezone="Asia/Tokyo")
    dag.trigger_dag_run("t", trigger_dag_id="o", logical_date=run_date, run_after=run_date, durable=False)
