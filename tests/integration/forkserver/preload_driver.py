"""A program that preloads modules as a fork server does, in a new child for each JSON request on stdin."""

import json
import os
import sys

from dagwire.runtime.forkserver.preload import PreloadedLibraries, PreloadError


def handle_request(directory, names, site_directories, after_preload):
    """Preload `names`, and execute `after_preload`. `directory` has `site`, `dags` and `cache` directories."""
    os.chdir(directory)
    os.environ["PYTHONPATH"] = f"{directory}/dags"
    sys.path[:0] = [f"{directory}/{name}" for name in ("dags", "site", "cache")]
    sys.path += site_directories
    try:
        preloaded = PreloadedLibraries(names, cache_entries=[f"{directory}/cache"])
    except PreloadError as error:
        return {"reason": str(error)}
    was_current, namespace = preloaded.is_current(), {"preloaded": preloaded, "result": None}
    exec(after_preload, namespace)
    return {
        "reason": None,
        "names": preloaded.names,
        "is_current": [was_current, preloaded.is_current()],
        "result": namespace["result"],
    }


def serve_requests():
    for line in sys.stdin:
        if pid := os.fork():
            if os.waitpid(pid, 0)[1]:
                print(json.dumps({"reason": "the driver's child failed"}), flush=True)
            continue
        os.write(1, json.dumps(handle_request(**json.loads(line))).encode() + b"\n")
        os._exit(0)


if __name__ == "__main__":
    serve_requests()
