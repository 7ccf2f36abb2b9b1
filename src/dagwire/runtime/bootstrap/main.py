"""The script that starts a task's interpreter. Python compiles it at each start, so it must stay short."""

import gc
import os
import sys

if __name__ == "__main__":
    gc.disable()  # nothing that the imports create is garbage
    if not sys.flags.safe_path:
        del sys.path[0]
    task_paths = sys.path[:]
    if not sys.argv[1]:  # an inline task has no project, and its PYTHONPATH may shadow a standard module
        index = task_paths.index(os.path.dirname(os.__file__))
        sys.path[:] = [__file__.rsplit("/", 4)[0], *task_paths[index:], *task_paths[:index]]
        for name in [name for name in sys.modules if name.partition(".")[0] == "dagwire"]:
            del sys.modules[name]  # a .pth file has imported the environment's own dagwire
    from dagwire.runtime.bootstrap.startup import start_runtime

    start_runtime(task_paths)
