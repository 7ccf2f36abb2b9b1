from contextlib import contextmanager
from pathlib import Path

from tests.support.peer import FakeSupervisor, build_startup, encode_frame, run_bundle


def build_code_startup(code):
    binding = {"name": "code", "kind": "literal", "value": code, "from_default": True}  # disables template rendering
    return build_startup(arg_bindings=[binding])


def run_code(bundle, code="result = 1", **options):
    """Run `code` in the handler of tests/integration/pack/conftest.py."""
    return run_bundle([str(bundle)], build_code_startup(code), **options)


@contextmanager
def pause_task(bundle, before, after=""):
    """Run the code `before`, and yield a function that resumes the task with `after` and returns its transcript."""
    pause = (Path(__file__).parent / "fragments/pause.py").read_text()
    with FakeSupervisor([str(bundle)]) as peer:
        peer.send_bytes(encode_frame(0, build_code_startup("\n".join([before, pause, after])), None))
        peer.wait_for_output("paused")
        yield peer.serve_requests


def list_cached_copies(cache, part="*"):
    return sorted(cache.glob(f"{part}.*/*"))
