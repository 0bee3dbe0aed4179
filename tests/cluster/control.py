"""Raw access to a test realm's own ports, for what the real programs never send."""

import socket
import ssl
import struct

from harness import PATIENCE_SEC, read_config

PREFACE = b"B"
FRAME_MAGIC = b"BKHC"
FRAME_HEADER = struct.Struct("<4sHHI")


def connect(daemon):
    host, port = read_config(daemon.config)["listen"].rsplit(":", 1)
    return socket.create_connection((host, int(port)), PATIENCE_SEC)


def connect_as_admin(realm):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # certificates name roles, not hosts
    context.load_verify_locations(realm.directory / "credential")
    context.load_cert_chain(realm.directory / "credential")
    connection = connect(realm.mds)
    connection.sendall(PREFACE)
    return context.wrap_socket(connection)


def frame(body, version=1, length=None):
    return FRAME_HEADER.pack(FRAME_MAGIC, version, 0, length or len(body)) + body


def read_frame(connection):
    with connection.makefile("rb") as stream:
        header = stream.read(FRAME_HEADER.size)
        return header + stream.read(FRAME_HEADER.unpack(header)[3])


def send_until_closed(connection, data):
    """Returns what the peer said before it closed the connection; times out if it does not."""
    said = b""
    with connection:
        try:
            connection.sendall(data)
            while part := connection.recv(65536):
                said += part
        except (ConnectionError, ssl.SSLError):
            pass
    return said
