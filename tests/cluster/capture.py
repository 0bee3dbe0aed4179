"""Recording a test realm's own traffic, inside the network namespace of the test."""

import contextlib
import os
import select
import socket
import ssl
import struct
import threading

import control
from harness import free_address

ETH_P_ALL = 3
SOL_PACKET, PACKET_STATISTICS, PACKET_IGNORE_OUTGOING = 263, 6, 23
SO_RCVBUFFORCE = 33
FIRST_NETWORK = os.readlink("/proc/self/ns/net")  # tests are imported before they leave it


@contextlib.contextmanager
def packets():
    """Yields a list that, after the block, holds every packet that crossed loopback."""
    assert os.readlink("/proc/self/ns/net") != FIRST_NETWORK, "others use this loopback"
    seen = []
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as tap:
        tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 29)
        tap.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1)
        tap.bind(("lo", ETH_P_ALL))
        yield seen
        count, dropped = struct.unpack("II", tap.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))
        assert dropped == 0
        seen += [tap.recv(1 << 17) for _ in range(count)]


class Relay:
    """Between clients and the MDS. It has the realm's own credentials, so it sees inside TLS."""

    def __init__(self, realm):
        self.realm = realm
        self.address = free_address()
        self.streams = []
        self.listener = socket.create_server(("127.0.0.1", int(self.address.split(":")[1])))
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(realm.mds.home / "credential")
        self.context.num_tickets = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=self.listener.accept()[:1],
                                 daemon=True).start()

    def _carry(self, connection):
        with contextlib.suppress(OSError):
            assert connection.recv(1) == control.PREFACE
            with (self.context.wrap_socket(connection, server_side=True) as client,
                  control.connect_as_admin(self.realm) as mds):
                ways = {client: (mds, bytearray()), mds: (client, bytearray())}
                self.streams += [stream for _, stream in ways.values()]
                while True:
                    for end in select.select(ways, [], [])[0]:
                        if not (data := end.recv(1 << 16)):  # a whole record, so none is left over
                            return
                        ways[end][1].extend(data)
                        ways[end][0].sendall(data)
