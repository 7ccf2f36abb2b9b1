import socket


def connect_to_server(address):
    socket.socket().connect(address)
