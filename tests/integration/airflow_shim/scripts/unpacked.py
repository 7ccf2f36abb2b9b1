def serve_hook_bundle():
    from airflow.sdk import BaseHook, Variable

    from dagwire import Bundle, Dag

    dag, colour = Dag("d"), Variable.get("colour")
    dag.task(lambda: print("Saw", colour, BaseHook.get_connection("db").host), task_id="t")()
    bundle = Bundle()
    bundle.register(dag)
    bundle.serve()
