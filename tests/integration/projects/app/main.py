"""The entry script that is packed with each project's requirements."""

import environment_report

from dagwire import Bundle, Context, Cron, Dag, Param

dag = Dag(
    "project",
    schedule=Cron("0 6 * * *", timezone="Europe/Paris", data_intervals=True),
    params={"days": Param(7, type="integer", minimum=1)},
)


@dag.task
def get_rendered_values(ctx: Context, tomorrow: str) -> list[object]:
    return [tomorrow, ctx.params["days"]]


@dag.task
def write_project_report(tomorrow: str) -> None:
    """Run the project's call after `tomorrow` is rendered, so that dagwire's libraries are already loaded."""
    environment_report.write_report()


TOMORROW = "{{ logical_date.add(days=1).isoformat() }}"
get_rendered_values(TOMORROW) >> write_project_report(TOMORROW)

bundle = Bundle()
bundle.register(dag)
if __name__ == "__main__":
    bundle.serve()
