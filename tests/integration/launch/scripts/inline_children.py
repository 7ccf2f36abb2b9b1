import os
import signal
import subprocess


def start_attached_child(path):
    subprocess.Popen(["sh", "-c", 'sleep 0.5; echo attached > "$0"', path])


def start_redirected_child(path):
    command = ["sh", "-c", 'until [ -e "$0.release" ]; do sleep 0.05; done; echo redirected > "$0"', path]
    subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def start_endless_child():
    subprocess.Popen(["sleep", "600"])


def start_no_child():
    pass


def start_grandchild_with_sigchld_ignored(path):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    os.system(f'(sleep 0.5; echo attached > "{path}") &')


def kill_own_process(path):
    import __main__

    with open(path, "w") as file:
        file.write(__main__.__file__)
    os.kill(os.getpid(), signal.SIGKILL)
