def define_labelled_group_dag(Dag, Label, label):
    dag = Dag("d")
    group = dag.task_group("g")
    group.empty("a")
    group.empty("b")
    group >> Label(dag.empty("z"), label)


def spawn_command_in_pty(command):
    import pty

    pty.spawn(command)


def register_reserved_name_handlers(bundle, dataclass, date, Context, TaskHandler):
    @dataclass
    class Query:
        limit: int = 5
        run_id: str = "x'y"

    def compute_score(ctx: Context, params: list[float], day: date | None, top: int = 3) -> dict[str, int]: ...
    def search_rows(query: Query) -> list[Query]: ...

    bundle.register(
        TaskHandler("a", "group.score", compute_score),
        TaskHandler("a", "class", search_rows),
        TaskHandler("b", "class", print),
    )


def register_wildcard_handler(bundle, TaskHandler):
    def compute_score(n: int, *rest):
        return n + 1

    bundle.register(TaskHandler("*", "score", compute_score))


def call_generated_stubs(stubs_path):
    import runpy

    stubs = runpy.run_path(stubs_path)
    stubs["group_score"]([1.0], None)
    stubs["a_class"](1)
