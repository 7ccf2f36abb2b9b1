from placeholders import DEFINITIONS, SIZE

from dagwire import Bundle, TaskHandler

DEFINITIONS
bundle = Bundle()
bundle.register(*(TaskHandler("*", f"h{number}", globals()[f"h{number}"]) for number in range(SIZE)))
bundle.serve()
