"""What the servers and the MDS keep: nothing readable, and no more space than they need."""

import base64
import contextlib
import os
import re
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

import capture
from harness import MIB, SMALL, disk_bytes, fsync_path, wait_until, write_synced
from library_data import config_with

SECRETS = {kind: f"Secret-{kind}-7Qx9" for kind in
           ("content", "small", "file", "directory", "renamed", "removed", "target", "xattr-name",
            "xattr-value", "absent")}


def write_secrets(root):
    directory = root / SECRETS["directory"]
    directory.mkdir()
    path = directory / SECRETS["file"]
    path.write_bytes(SECRETS["content"].encode() * 120_000)
    (directory / SECRETS["removed"]).write_text(SECRETS["small"])
    os.symlink(SECRETS["target"], directory / "link")
    os.setxattr(path, "user." + SECRETS["xattr-name"], SECRETS["xattr-value"].encode())
    fsync_path(root)
    os.link(path, directory / SECRETS["renamed"])
    os.unlink(directory / SECRETS["removed"])
    (directory / "small").write_text(SECRETS["small"])
    assert not (directory / SECRETS["absent"]).exists()
    fsync_path(root)


def find(needles, homes):
    """Which of the named byte strings appear in the names or contents of files below `homes`."""
    found = set()
    for path in (path for home in homes for path in home.rglob("*") if path.is_file()):
        data = os.fsencode(path) + path.read_bytes()
        found |= {name for name, needle in needles.items() if needle in data}
    return found


def spellings(name, key):
    return {name: key, f"hex {name}": key.hex().encode(), f"base64 {name}": base64.b64encode(key)}


def keys_of(realm, traffic):
    """Unwraps the volume key, as docs/internals/data-plane.md says, from the answer to Attach."""
    key_file, = (realm.directory / "keys").iterdir()
    outer = bytes.fromhex(key_file.read_text())
    wrapping = HKDFExpand(SHA256(), 32, b"bulkhead wrap 1").derive(outer)
    wrapped = re.search(rb"\x32\x3d(\x01.{60})", traffic, re.S)[1]
    family = realm.json("volume", "show", "demo/data")
    bound = b"\x01" + bytes.fromhex(realm.json("status")["realm"]) + struct.pack(
        "<QI", family["family"], family["cipher"] == "aes-256-gcm")
    volume = AESGCM(wrapping).decrypt(wrapped[1:13], wrapped[13:], bound)
    seal = HKDFExpand(SHA256(), 32, b"bulkhead seal 1").derive(volume)
    return (spellings("key file", outer) | spellings("wrapping key", wrapping) |
            spellings("volume key", volume) | spellings("seal key", seal))


@pytest.mark.parametrize("cipher", ["aes-256-xts", "aes-256-gcm", "none"])
def test_servers_and_networks_see_nothing_readable(make_realm, cipher):
    with capture.packets() as packets:
        realm = make_realm(*SMALL, "--cipher", cipher)
        with contextlib.closing(capture.Relay(realm)) as relay:
            mount = realm.mount(config=config_with(realm, "relayed", mds=relay.address))
            write_secrets(mount.path)
            assert mount.unmount() == 0
        assert (realm.mnt / SECRETS["directory"] / "small").read_text() == SECRETS["small"]
    inside_tls = b"".join(relay.streams)
    traffic = b"".join(packets) + inside_tls
    needles = {kind: secret.encode() for kind, secret in SECRETS.items()}
    if cipher != "none":
        needles |= keys_of(realm, inside_tls)
    overheard = {name for name, needle in needles.items() if needle in traffic}
    homes = [daemon.home for daemon in (realm.mds, *realm.servers)]
    for daemon in (realm.mds, *realm.servers):
        daemon.kill()  # which leaves the logs of both as they were written

    if cipher == "none":  # shows that the searches find what is there
        assert find(needles, homes) & overheard >= set(SECRETS) - {"absent"}
        return
    assert find(needles, homes) | overheard == set()

    realm.up()
    other = realm.mount().path / SECRETS["directory"]
    assert os.readlink(other / "link") == SECRETS["target"]
    assert (other / "small").read_text() == SECRETS["small"]
    realm.down()
    assert find(needles, [*homes, realm.client.home]) == set()


def stored_bytes(realm):
    return sum(sum(disk_bytes(server.data).values()) for server in realm.servers)


class Meter:
    """The disk space that the servers have taken since it was made."""

    SLACK_BYTES = 3 * MIB

    def __init__(self, realm):
        self.realm = realm
        self.start = stored_bytes(realm)

    def taken(self):
        return stored_bytes(self.realm) - self.start

    def await_holding(self, size):
        """Until they have just enough for `size` bytes under 4+2 or 2+1."""
        wait_until(lambda: self.taken() <= 1.55 * size + self.SLACK_BYTES)
        assert self.taken() >= 1.5 * size - MIB


@pytest.mark.parametrize("cipher", ["aes-256-xts", "aes-256-gcm"])
def test_a_large_file_takes_half_as_much_again(make_realm, cipher):
    realm = make_realm("--cipher", cipher)
    meter = Meter(realm)
    write_synced(realm.mnt / "file", os.urandom(128 * MIB))
    assert 1.5 <= meter.taken() / (128 * MIB) <= 1.58


def test_overwritten_truncated_and_deleted_data_give_space_back(make_realm):
    realm = make_realm(*SMALL)
    meter = Meter(realm)
    kept = os.urandom(8 * MIB)
    write_synced(realm.mnt / "kept", kept)
    with open(realm.mnt / "file", "wb", buffering=0) as file:
        for _ in range(3):
            os.pwrite(file.fileno(), os.urandom(16 * MIB), 0)
            os.fsync(file.fileno())
        meter.await_holding(24 * MIB)
        file.truncate(8 * MIB)
        meter.await_holding(16 * MIB)
    os.unlink(realm.mnt / "file")
    meter.await_holding(8 * MIB)
    realm.remount()
    assert (realm.mnt / "kept").read_bytes() == kept


def test_a_server_that_missed_a_delete_gives_the_space_back(make_realm):
    realm = make_realm(*SMALL)
    meter = Meter(realm)
    write_synced(realm.mnt / "file", os.urandom(16 * MIB))
    realm.servers[0].kill()
    os.unlink(realm.mnt / "file")
    fsync_path(realm.mnt)
    realm.mds.kill()
    realm.up()
    meter.await_holding(0)


def test_a_crashed_clients_orphans_give_space_back(realm):
    meter = Meter(realm)
    kept = os.urandom(8 * MIB)
    write_synced(realm.mnt / "kept", kept)
    fd = os.open(realm.mnt / "file", os.O_WRONLY | os.O_CREAT)
    os.write(fd, os.urandom(8 * MIB))
    os.fsync(fd)
    realm.mds.freeze()  # so that what follows reaches the servers, and is never committed
    before = meter.taken()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(os.write, fd, os.urandom(32 * MIB))  # as far as its grant of space goes
        try:
            wait_until(lambda: meter.taken() > before + 5 * MIB)
        finally:
            realm.client.kill()
    realm.mds.kill()
    with pytest.raises(OSError):
        os.close(fd)

    realm.up()
    assert (realm.mnt / "file").stat().st_size == 8 * MIB
    meter.await_holding(16 * MIB)
    assert (realm.mnt / "kept").read_bytes() == kept


def test_a_deleted_volume_gives_space_back(make_realm):
    realm = make_realm(*SMALL)
    meter = Meter(realm)
    kept = os.urandom(8 * MIB)
    write_synced(realm.mnt / "kept", kept)
    realm.cli("volume", "create", "demo/doomed", "--storageset", "default")
    mount = realm.mount(volume="demo/doomed")
    write_synced(mount.path / "file", os.urandom(16 * MIB))
    assert mount.unmount() == 0
    meter.await_holding(24 * MIB)
    realm.cli("volume", "delete", "demo/doomed", "--force")
    meter.await_holding(8 * MIB)
    realm.remount()
    assert (realm.mnt / "kept").read_bytes() == kept
