import os
import subprocess


def start_new_session():
    pid = subprocess.Popen(["sleep", "600"], start_new_session=True, env={}).pid


def start_daemon():
    pid = int(subprocess.check_output('trap "" TERM; setsid sleep 600 >&2 & echo $!', shell=True))


def fork_child():
    read_descriptor, write_descriptor = os.pipe()
    if not (pid := os.fork()):
        os.setsid()
        os.execvp("sleep", ["sleep", "600"])
    # Wait for the exec. Until `setsid`, the kernel's signal to the process group would end the child with no message.
    os.close(write_descriptor)
    os.read(read_descriptor, 1)


def print_child_pid(pid):
    print("child", pid, flush=True)


def kill_process():
    os.kill(os.getpid(), 9)


def exit_immediately():
    os._exit(0)


def redirect_output(path):
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
