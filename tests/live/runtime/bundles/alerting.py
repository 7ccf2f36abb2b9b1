"""The alert pattern that the manual recommends, and the handler for stock/stub_timeout.py."""

from dagwire import Bundle, Context, Dag, FailTask, TaskHandler

dag = Dag("alerting", params={"failing_task": ""})


def run_step(ctx: Context) -> None:
    if ctx.params["failing_task"] == ctx.ti.task_id:
        raise ValueError("the step failed")


@dag.task(trigger_rule="one_failed")
def send_alert(ctx: Context) -> None:
    ctx.log.error("Paging the team")
    raise FailTask("an upstream task failed")


extract, load = (dag.task(run_step, task_id=task_id)() for task_id in ("extract", "load"))
extract >> load
[extract, load] >> send_alert()

bundle = Bundle()
bundle.register(dag, TaskHandler("stub_timeout", "report", lambda: None))
if __name__ == "__main__":
    bundle.serve()
