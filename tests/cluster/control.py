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
    return connect_with(realm, realm.directory / "credential")


def connect_as_mds(realm):
    return connect_with(realm, realm.mds.home / read_config(realm.mds.config)["credential"])


def connect_with(realm, credential):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # certificates name roles, not hosts
    context.load_verify_locations(credential)
    context.load_cert_chain(credential)
    connection = connect(realm.mds)
    connection.sendall(PREFACE)
    return context.wrap_socket(connection)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(fields):
    """Protobuf, from numbers and bytes by field number."""
    return b"".join(varint(number << 3) + varint(value) if isinstance(value, int)
                    else varint(number << 3 | 2) + varint(len(value)) + value
                    for number, value in fields.items())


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
