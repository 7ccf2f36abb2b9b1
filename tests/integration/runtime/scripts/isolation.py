import ctypes
import multiprocessing
import os
import socket
import subprocess

from dagwire import Bundle, TaskHandler, get_client


def report_isolation():
    is_dumpable = ctypes.CDLL(None).prctl(3, 0, 0, 0, 0)
    urls = [os.environ.get(f"AIRFLOW__{section}__SQL_ALCHEMY_CONN") for section in ("DATABASE", "CORE")]

    def run_task():
        return [is_dumpable, *urls, subprocess.getoutput("echo $AIRFLOW__DATABASE__SQL_ALCHEMY_CONN")]

    bundle = Bundle()
    bundle.register(TaskHandler("d", "t", run_task))
    bundle.serve()


def read_variable_in_spawned_child():
    colour = get_client().get_variable("colour")

    def get_colour():
        return colour

    def run_task():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply_async(get_colour).get(20)


def request_import_replies():
    get_client().get_variable("colour")

    def run_task():
        name, _, token = os.environ["_DAGWIRE_IMPORT_REPLIES"].partition(":")
        results = []
        for credential in (bytes(16), bytes.fromhex(token)):
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect("\0" + name)
                connection.sendall(credential)
                results.append(b"made-up-teal" in connection.recv(4096))
        return results
