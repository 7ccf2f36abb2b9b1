def report_pacing_socket_option(pacing_option):
    import os
    import socket

    set_option = socket.socket.setsockopt

    def report_and_set_option(connection, level, option, value):
        if (level, option) == (socket.SOL_SOCKET, pacing_option):
            os.write(1, b"paced")
        set_option(connection, level, option, value)

    socket.socket.setsockopt = report_and_set_option

    def run_task():
        pass
