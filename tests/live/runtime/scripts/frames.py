def serve_handlers(
    is_sales_frame,
    build_sales_frame,
    build_id_frame,
    inspect_polars_frame,
    build_payload,
    inspect_payload,
    list_months,
    list_contacts,
):
    from dagwire import Bundle, TaskHandler

    def swap_frames(frame):
        return {"sales": is_sales_frame(frame) and build_sales_frame(), "ids": build_id_frame()[["id"]]}

    def return_oversized():
        return bytes(51_000_000)

    bundle = Bundle()
    bundle.register(TaskHandler("frames", "swap_frame", swap_frames))
    bundle.register(
        *(
            TaskHandler("frames", function.__name__, function)
            for function in (
                inspect_polars_frame,
                build_payload,
                inspect_payload,
                return_oversized,
                list_months,
                list_contacts,
            )
        )
    )
    bundle.serve()


def define_stock_dag(
    DAG, task, build_sales_frame, is_sales_frame, swap_frame, inspect_polars_frame, build_payload, inspect_payload
):
    @task.stub(queue="dagwire")
    def return_oversized(): ...
    @task.stub(queue="dagwire")
    def list_months(): ...
    @task.stub(queue="dagwire")
    def list_contacts(): ...
    @task(task_id="show_values")
    def format_values(months, contacts):
        return repr((months, contacts))

    @task
    def format_month(month):
        return str(month)

    @task
    def check_frames(frames):
        return [is_sales_frame(frames["sales"]), len(frames["ids"])]

    with DAG("frames"):
        stock_frame = task(build_sales_frame)()
        (
            check_frames(swap_frame(stock_frame)),
            inspect_polars_frame(stock_frame),
            inspect_payload(build_payload()),
            return_oversized(),
        )
        format_values(months := list_months(), list_contacts()), format_month.expand(month=months)
