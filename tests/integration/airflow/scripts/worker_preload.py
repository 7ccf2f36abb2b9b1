import json
import multiprocessing
import os
import sys


def define_fork():
    def fork_from(*module_names, action=lambda: None):
        """Run `action` in a child that is forked with `module_names` on the call stack, innermost first."""

        def fork_child():
            if (pid := os.fork()) == 0:
                action()
                sys.stdout.flush()
                os._exit(0)
            os.waitpid(pid, 0)

        call = type(fork_child)(
            fork_child.__code__, {**globals(), "__name__": module_names[0]}, closure=fork_child.__closure__
        )
        for name in module_names[1:]:
            call = eval("lambda: call()", {"__name__": name, "call": call})
        call()

    from dagwire.airflow.worker_preload import WorkerPreloader

    WorkerPreloader().register_handlers()


def print_whether_preloaded(fork_from, module_names):
    fork_from(*module_names)
    print("dagwire.host.supervisor" in sys.modules)


def print_marker_after_change(fork_from, changed_file, module_names):
    def print_marker():
        from dagwire.host import handler_source

        print(getattr(handler_source, "marker", "imported again"))

    fork_from(*module_names)
    sys.modules["dagwire.host.handler_source"].marker = "inherited"
    fork_from(*module_names, action=print_marker)
    with open(changed_file, "a") as file:
        file.write("\n")
    fork_from(*module_names, action=print_marker)


def print_modules_after_failed_import(fork_from):
    sys.modules["dagwire.environments.launch"] = None
    fork_from("billiard.pool")
    print("dagwire.host.supervisor" in sys.modules)


def print_modules_imported_by_executor():
    from airflow.executors.local_executor import LocalExecutor

    def run_executor():
        executor = LocalExecutor(parallelism=1)
        executor.start()
        executor.end()

    # The first handler runs before dagwire's, since it is registered later.
    previous_modules, imported_modules = set(), []
    os.register_at_fork(
        before=lambda: previous_modules.update(sys.modules),
        after_in_parent=lambda: imported_modules.extend(sys.modules.keys() - previous_modules),
    )
    multiprocessing.set_start_method("fork", force=True)
    run_executor()
    from airflow.sdk.execution_time import supervisor, task_runner  # noqa: F401

    run_executor()
    print(json.dumps(imported_modules))


def print_digest_computations(fork_from):
    from dagwire.environments import runtime_files
    from dagwire.environments.launch import prepare_launch
    from dagwire.environments.spec import EnvironmentSpec

    def lease_runtime():
        with prepare_launch(EnvironmentSpec(python=sys.executable), {}, lambda line: None):
            pass

    fork_from("billiard.pool")
    compute_digest, paths = runtime_files.compute_path_digest, []
    runtime_files.compute_path_digest = lambda path: paths.append(path) or compute_digest(path)
    for _ in range(2):
        lease_runtime()
        print(len(paths))
