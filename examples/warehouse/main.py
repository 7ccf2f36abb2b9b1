"""The entry of a project with a src/ layout. Heavy imports are inside the tasks, so only those pay for them."""

from warehouse.reports import dag

from dagwire import Bundle

bundle = Bundle()
bundle.register(dag)

if __name__ == "__main__":
    bundle.serve()
