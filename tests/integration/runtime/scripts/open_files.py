# ruff: noqa: SIM115 - files are deliberately left to their finalizers
import atexit
import bz2
import csv
import gc
import gzip
import io
import lzma
import os
import runpy
import shelve
import signal
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import weakref
import zipfile

import other


def define_open_files():
    import dbm.dumb

    os.mkdir(__name__)

    class FinalizerProbe:
        def __init__(self):
            self.file = open(f"{__name__}/del", "ab", 0)

        def __del__(self):
            self.file.write(b"once")

    def open_files():
        global gzip_file, bz2_file, xz_file, zip_file, tar_file, csv_writer, shelf
        global temporary_file, probe, temporary_directory
        gzip_file = gzip.open(f"{__name__}/gz", "wb")
        gzip_file.write(b"data")
        atexit.register(gzip_file.write, b" and more")
        bz2_file = bz2.open(f"{__name__}/bz2", "wb")
        bz2_file.write(b"data")
        xz_file = lzma.open(f"{__name__}/xz", "wb")
        xz_file.write(b"data")
        zip_file = zipfile.ZipFile(f"{__name__}/zip", "w")
        zip_file.writestr("a", "data")
        tar_file = tarfile.open(f"{__name__}/tar", "w:gz")
        tar_file.addfile(tarfile.TarInfo("a"))
        csv_writer = csv.writer(open(f"{__name__}/csv", "w"))
        csv_writer.writerow([1, 2])
        shelf = shelve.Shelf(dbm.dumb.open(f"{__name__}/shelf"))
        shelf["a"] = [1]
        temporary_file = tempfile.NamedTemporaryFile(dir=__name__, prefix="temporary")
        temporary_directory = tempfile.TemporaryDirectory(dir=__name__, prefix="temporary")
        probe = FinalizerProbe()
        weakref.finalize(probe, os.mkdir, f"{__name__}/finalized")


def open_files_in_plain_python(open_files):
    atexit.register(lambda: (gzip_file.close(), tar_file.close()))
    open_files()
    gc.collect()


def open_files_in_task(open_files, end_task):
    def run_task():
        open_files()
        other.open_files()
        end_task()


def define_noop_exit():
    def end_task():
        pass


def start_daemon_thread():
    def end_task():
        threading.Thread(target=time.sleep, args=[600], daemon=True).start()


def raise_error_with_running_thread():
    def end_task():
        threading.Thread(target=time.sleep, args=[600], daemon=False).start()
        raise ValueError


def block_callback_after_cancellation():
    def end_task():
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        os.kill(os.getpid(), 15)
        os.system("")

    options = {"on_failure_callback": lambda _: time.sleep(600)}


def open_nested_writers():
    class FooterWriter:
        def __del__(self):
            text_file.write(" end")

    def write_text_on_close():
        with gzip.open("sink.gz", "wt") as file:
            try:
                yield
            finally:
                file.write("end")

    def run_task():
        global text_file, footer_writer, generator
        archive = zipfile.ZipFile(open("nested.zip", "wb"), "w")
        text_file = io.TextIOWrapper(gzip.GzipFile(fileobj=archive.open("a.gz", "w"), mode="wb"))
        text_file.write("start")
        footer_writer = FooterWriter()
        next(generator := write_text_on_close())


def open_file_and_spawn_child(end_task):
    def run_task():
        global gzip_file
        gzip_file = gzip.open("gz", "wb")
        gzip_file.write(b"complete")
        atexit.register(sqlite3.connect(":memory:").commit)  # works only on this thread
        sys.child = subprocess.Popen(["sleep", "600"])
        end_task()


def register_handler_before_runtime():
    atexit.register(lambda: print(gzip.open("gz").read(), sys.child.poll()))
    runpy.run_module("dagwire.runtime", run_name="__main__")
