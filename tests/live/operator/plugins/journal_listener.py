from airflow.listeners import hookimpl
from airflow.plugins_manager import AirflowPlugin
from journal import append_entry


class JournalListener:
    @hookimpl
    def on_task_instance_running(self, task_instance):
        append_entry("listener", task_instance, "running")

    @hookimpl
    def on_task_instance_success(self, task_instance):
        append_entry("listener", task_instance, "success")

    @hookimpl
    def on_task_instance_failed(self, task_instance):
        append_entry("listener", task_instance, "failed")

    @hookimpl(optionalhook=True)  # Airflow 3.1 has no such event
    def on_task_instance_skipped(self, task_instance):
        append_entry("listener", task_instance, "skipped")


class ListenerPlugin(AirflowPlugin):
    name = "journal_listener"
    listeners = [JournalListener()]
