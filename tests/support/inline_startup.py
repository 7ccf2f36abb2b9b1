"""The first frame of an inline task whose body imports the module `task_code`."""

import msgspec

from dagwire.protocol.inline import InlineBody, InlineFunction, InlineModule
from tests.support.peer import build_startup

BODY_SOURCE = "def run_task(): __import__('task_code')"
BODY = InlineBody(
    {"dag.py": BODY_SOURCE}, [InlineModule("dag")], [InlineFunction(0, "dag.py", (1, 0, 1, len(BODY_SOURCE)))]
)


def build_inline_startup():
    operator = {"function": "run_task", "params": {}, "body": msgspec.to_builtins(BODY, builtin_types=[bytes])}
    return build_startup() | {"host": {"settings": {}, "operator": operator}}
