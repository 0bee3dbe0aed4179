"""A storage server that misbehaves when told to, and what a kernel mount must make of that.

    with Proxy(realm, realm.servers[0]) as proxy:       # restarts the server behind it
        path = realm.mount("--kernel").path
        check_reads(proxy, path, READ_FAULTS)
        check_writes(proxy, path, WRITE_FAULTS, realm.mnt)
"""

import contextlib
import mmap
import os
import random
import socket
import struct
import threading
import time

from harness import KIB, MIB, edit_config, free_address, kernel_counters, wait_until, write_synced

HEADER_BYTES = 32  # of a hello, and of a reply
UNIT_BODY_BYTES = 4 + 4096
TRICKLE_SEC = 0.02

# Each of these flips a bit of the byte at that offset.
HELLO_FLIPS = {"hello magic": 0, "hello version": 5, "hello node": 15}
REPLY_FLIPS = {"reply magic": 0, "reply version": 5, "sequence": 15, "length": 19}
BODY_FLIPS = {"checksum": HEADER_BYTES, "unit": -1}

WRITE_FAULTS = (*HELLO_FLIPS, *REPLY_FLIPS, "refusal")
READ_FAULTS = (*WRITE_FAULTS, *BODY_FLIPS, "half a reply")
SLOW_FAULTS = ("silence", "trickle")  # for reads; each lasts as long as the client's patience


def flipped(message, offset):
    changed = bytearray(message)
    changed[offset] ^= 1
    return changed


def receive(connection, length):
    message = bytearray()
    while len(message) < length:
        if not (part := connection.recv(length - len(message))):
            raise ConnectionResetError
        message += part
    return message


def shut(*connections):
    for connection in connections:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


def endpoint(address):
    host, port = address.rsplit(":", 1)
    return host, int(port)


class Proxy:
    """All clients reach `server` through it. It does no harm until `spoil` is called."""

    def __init__(self, realm, server):
        self.behind = endpoint(server.address)
        self.lock = threading.Lock()  # for the next three
        self.request_bytes = 0
        self.fault = None
        self.clients = set()
        address = free_address()
        self.listener = socket.create_server(endpoint(address))
        threading.Thread(target=self._accept, daemon=True).start()
        server.stop()
        edit_config(server.config, advertise=address)
        realm.up()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        shut(self.listener)
        self.listener.close()
        self.hang_up()

    def hang_up(self):
        """Closes the connections that there are now."""
        with self.lock:
            shut(*self.clients)

    def spoil(self, fault):
        """Spoils the next hello or reply, whoever gets it. Returns the unused fault it replaces."""
        with self.lock:
            unused, self.fault = self.fault, fault
        if fault in HELLO_FLIPS:
            self.hang_up()
        return unused

    def _take_fault(self, for_hello):
        with self.lock:
            if (self.fault in HELLO_FLIPS) != for_hello:
                return None
            fault, self.fault = self.fault, None
            return fault

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=self.listener.accept()[:1],
                                 daemon=True).start()

    def _carry(self, client):
        with self.lock:
            self.clients.add(client)
        with contextlib.suppress(OSError), socket.create_connection(self.behind) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            hello = receive(server, HEADER_BYTES)
            fault = self._take_fault(for_hello=True)
            client.sendall(flipped(hello, HELLO_FLIPS[fault]) if fault else hello)
            replies = threading.Thread(target=self._carry_replies, args=(server, client),
                                       daemon=True)
            replies.start()
            with contextlib.suppress(OSError):
                while data := client.recv(MIB):
                    with self.lock:
                        self.request_bytes += len(data)
                    server.sendall(data)
            shut(client, server)
            replies.join()
        with self.lock:
            self.clients.remove(client)
        client.close()

    def _carry_replies(self, server, client):
        with contextlib.suppress(OSError):
            while True:
                reply = receive(server, HEADER_BYTES)
                reply += receive(server, struct.unpack_from("<I", reply, 16)[0] * UNIT_BODY_BYTES)
                send_reply(client, reply, self._take_fault(for_hello=False))
        shut(client, server)


def send_reply(client, reply, fault):
    if fault is None:
        client.sendall(reply)
    elif fault == "refusal":  # IO_ERROR
        client.sendall(reply[:6] + struct.pack("<H", 4) + reply[8:16] + bytes(16))
    elif fault == "half a reply":
        client.sendall(reply[:len(reply) // 2])
        shut(client)
    elif fault == "trickle":
        for offset in range(len(reply)):
            client.sendall(reply[offset:offset + 1])
            time.sleep(TRICKLE_SEC)
    elif fault != "silence":
        client.sendall(flipped(reply, {**REPLY_FLIPS, **BODY_FLIPS}[fault]))


def counted(mount, action):
    """What `action` adds to each of the mount's counters."""
    before = kernel_counters(mount)
    action()
    return {name: value - before[name] for name, value in kernel_counters(mount).items()}


def check_reads(proxy, mount, faults):
    """After each fault the daemon delivers the right bytes, and later the module does again."""
    # A chunk may have only parity on the proxy's server, so there are many.
    files = {mount / f"read-faults-{index}": random.randbytes(256 * KIB) for index in range(16)}
    for path, data in files.items():
        write_synced(path, data)

    def read(path):
        with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file, \
                mmap.mmap(-1, len(files[path])) as buffer:
            assert file.readinto(buffer) == len(buffer)
            assert buffer[:] == files[path]

    def is_harmed(path, fault="unit"):
        """The daemon's own requests may take the fault instead."""
        proxy.spoil(fault)
        moved = counted(mount, lambda: read(path))
        proxy.spoil(None)
        return moved["read_failed"]

    victim = wait_until(lambda: next(filter(is_harmed, files), None))

    def is_whole():
        return counted(mount, lambda: read(victim))["read_kernel"] == len(files[victim])

    for fault in faults:
        print("read fault:", fault)
        wait_until(lambda: is_whole() and is_harmed(victim, fault))
    wait_until(is_whole)
    proxy.hang_up()
    assert is_whole(), "an idle connection that was closed is replaced unnoticed"


def check_writes(proxy, mount, faults, other):
    """No fault loses bytes, as the mount `other` shows, and the module uses the server again."""
    def write():
        data = random.randbytes(MIB)
        return data, counted(mount, lambda: write_synced(mount / "write-faults", data))

    def uses_server():
        before = proxy.request_bytes
        _, moved = write()
        return moved["written_kernel"] == MIB and proxy.request_bytes > before + 64 * KIB

    def is_harmed(fault):
        proxy.spoil(fault)
        data, _ = write()
        missed = proxy.spoil(None)
        assert (other / "write-faults").read_bytes() == data
        return not missed

    for fault in faults:
        print("write fault:", fault)
        wait_until(lambda: uses_server() and is_harmed(fault))
    wait_until(uses_server)
