"""A client of the data plane that is not ours, for what the servers must enforce by themselves."""

import hashlib
import ssl
import struct

import control
from control import message

NO_TARGET, DENIED, HELD = 2, 5, 11


def fields(packed):
    """Of a protobuf message that has only varints and strings."""
    stream = iter(packed)

    def take(byte):
        return byte if byte < 128 else byte & 127 | take(next(stream)) << 7
    found = {}
    for byte in stream:
        key, value = take(byte), take(next(stream))
        found[key >> 3] = bytes(next(stream) for _ in range(value)) if key & 7 else value
    return found


def fetch_capability(connection, credential, tenant, volume="data"):
    """Attaches, joins and leaves. Returns the token and its secret."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.load_verify_locations(credential)
    context.load_cert_chain(credential)
    connection.sendall(control.PREFACE)
    replies = []
    with context.wrap_socket(connection) as mds:
        for body in ({16: message({1: tenant.encode(), 2: volume.encode()})},
                     {18: message({2: b"i" * 16, 8: 1})}, {21: b""}):
            mds.sendall(control.frame(message({1: 1, **body})))
            replies.append(fields(control.read_frame(mds)[control.FRAME_HEADER.size:]))
            assert 2 not in replies[-1], replies[-1]
    capability = fields(fields(replies[1][18])[2])
    return capability[1], capability[2]


def read_statuses(connection, token, secret, target=0, count=1):
    """Sends that many READs of one unit at once. Gives the replies' statuses, notices too."""
    with connection, connection.makefile("rb") as node:
        nonce = node.read(32)[16:]
        for sequence in range(1, count + 1):
            request = struct.pack("<4sHBBQ32s3Q4I4BI32s32x", b"BKHD", 1, 1, 0, sequence, token,
                                  target, 1, 1, 1, 1, 0, 1, 0, 1, 1, 0, 0, b"\0\1")
            mac = hashlib.blake2b(nonce + request, key=secret, digest_size=32).digest()[:16]
            connection.sendall(request + mac)
        statuses = []
        while len(statuses) - statuses.count(HELD) < count and (reply := node.read(32)):
            statuses.append(struct.unpack_from("<H", reply, 6)[0])
        return statuses
