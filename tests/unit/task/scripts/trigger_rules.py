def serve_bundle(cases):
    from dagwire import Bundle, Dag, SkipTask

    def raise_skip():
        raise SkipTask

    dag = Dag("d")
    upstream = {name: dag.empty(name) for name in ("S0", "S1", "U0", "U1", "K1")}
    upstream |= {name: dag.task(lambda: 1 / 0, task_id=name)() for name in ("F0", "F1")}
    upstream["K0"] = dag.task(raise_skip, task_id="K0", trigger_rule="all_done")()
    # The skipped tasks run last, because under all_success the first finished upstream task determines the state.
    [upstream["F0"], upstream["F1"]] >> upstream["U0"] >> upstream["U1"] >> upstream["K0"] >> upstream["K1"]
    for rule, pair in cases:
        [upstream[pair[0] + "0"], upstream[pair[1] + "1"]] >> dag.empty(rule + "-" + pair, trigger_rule=rule)
    bundle = Bundle()
    bundle.register(dag)
    if __name__ == "__main__":
        bundle.serve()
