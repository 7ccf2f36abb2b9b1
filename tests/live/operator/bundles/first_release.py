"""An entry script for release 0.1.0, whose bundles airflow may misidentify as a zipped dag."""

from dagwire import Bundle, Context, TaskHandler


def measure_text(ctx: Context, text: str) -> list:
    return [len(text), ctx.client.get_variable("colour")]


bundle = Bundle()
bundle.register(TaskHandler("extras", "old", measure_text))
if __name__ == "__main__":
    bundle.serve()
