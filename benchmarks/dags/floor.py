"""The lower bound for a Python process: connect, wait for the first frame, and report success without decoding it."""

import _socket
import sys
import time

comm, logs = _socket.socket(), _socket.socket()
for connection, flag in zip((comm, logs), sys.argv[1:], strict=True):
    connection.connect((b"127.0.0.1", int(flag.rpartition(":")[2])))
comm.recv(65536)
seconds, nanoseconds = divmod(time.time_ns(), 10**9)
frame = b"\x92\x01\x84\xa4type\xabSucceedTask\xactask_outlets\x90\xadoutlet_events\x90\xa8end_date\xd7\xff"
frame += (nanoseconds << 34 | seconds).to_bytes(8)
comm.sendall(len(frame).to_bytes(4) + frame)
comm.recv(65536)
