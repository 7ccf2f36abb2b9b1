def kill_current_process():
    import os

    os.kill(os.getpid(), 9)


def exit_process_with_code_0():
    import os

    os._exit(0)


def exceed_subprocess_timeout():
    import subprocess

    subprocess.run(["sleep", "9"], timeout=0)


def block_import_for_one_minute():
    import time

    time.sleep(60)


def import_module_in_thread():
    import threading

    thread = threading.Thread(target=__import__, args=["extra"])
    thread.start()
    thread.join()


def exit_process_with_code_3():
    import os

    os._exit(3)


def define_dynamic_import_helper():
    import importlib

    def load_library():
        return importlib.import_module("crashing")
