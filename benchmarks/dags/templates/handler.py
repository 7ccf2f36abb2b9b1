from placeholders import DAG_ID

from dagwire import Bundle, TaskHandler

bundle = Bundle()
bundle.register(TaskHandler(DAG_ID, "noop", lambda: None))
bundle.serve()
