import json
import os
import subprocess
from urllib.parse import quote, quote_plus


def serve_bundle():
    from dagwire import Bundle, Context, TaskHandler

    def print_secret_forms(ctx: Context) -> list[str]:
        lines = []
        for number in range(3):
            connection = ctx.client.get_connection(f"escaped_{number}")
            password, url = str(connection.password), connection.dsn()
            forms = [password, quote(password), quote_plus(password), json.dumps(password), ascii(password.encode())]
            lines.append(line := " | ".join([*forms, url, quote(url)]))
            print("by print", line)
            os.write(2, f"by descriptor {line}\n".encode())
            subprocess.run(["echo", "by child", line], check=True)
            ctx.log.info(f"by record {line}")
        return lines

    bundle = Bundle()
    bundle.register(TaskHandler("masking", "print_secret_forms", print_secret_forms))
    bundle.serve()


def define_dag():
    from airflow.sdk import DAG, task
    from airflow.sdk.log import redact

    def print_result(context, lines):
        for line in lines:
            print("by runner", line)
            print("by runner's masker", redact(line), "f0rm" in redact(line))

    with DAG("masking"):

        @task.dagwire(bundle="masking", post_execute=print_result)
        def print_secret_forms() -> list: ...

        print_secret_forms()
