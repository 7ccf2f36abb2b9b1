from dagwire import Context, Dag, Param, get_client


def define_mapped_dag():
    dag = Dag("postgres", tags=["postgres"], params={"postgres": "postgres"}, default_args={"pool": "postgres"})
    tables = dag.task(lambda: ["a", "b"], task_id="list_postgres_tables")()
    dag.task(lambda value: 1, task_id="copy").expand(value=tables)
    dag.task(lambda postgres: 1, task_id="pairs").expand(postgres={"postgres": 1, "value": 2})
    dag.task(lambda value, postgres: {"value": "postgres"}, task_id="use")(value=[tables], postgres=1)


def set_display_fields_to_secret():
    key = get_client().get_variable("api_key")
    dag = Dag("d", description=key, doc_md=key, default_args={"doc_md": key}, params={"p": Param(1, description=key)})
    dag.task(lambda a, b: 1, task_id="plain")({key: [key]}, b={key: 1})
    dag.task(lambda a: 1, task_id="mapped", task_display_name=key).expand(a=[key, {"k": key}])
    dag.trigger_dag_run("start", trigger_dag_id="other", conf={"k": key}, note=key)


def raise_error_with_secret():
    dag = Dag("d")

    def raise_exception_group(text):
        error = ValueError(text)
        error.add_note(text)
        raise ExceptionGroup("all", [error]) from KeyError(text)

    dag.task(raise_exception_group, task_id="t")("{{ var.value.door_pin }} {{ conn.db.extra_dejson.pin }}")


def read_secrets():
    def run_task(ctx: Context):
        ctx.client.get_connection("c")
        ctx.client.get_variable("token")


def read_connection_extra():
    dag = Dag("postgres")

    @dag.task(task_id="read_postgres")
    def read_connection(ctx: Context):
        return {"value": sorted(ctx.client.get_connection("postgres").extra_dejson)}

    read_connection()
