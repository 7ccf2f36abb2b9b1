import os


def print_host_variable():
    from dagwire.airflow.coordination.task_supervisor import build_host_variable

    print(*build_host_variable().values())


def define_settings_reader():
    def run_task():
        from dagwire import settings

        return [settings.get_settings().base_url, "_DAGWIRE_HOST" in os.environ]
