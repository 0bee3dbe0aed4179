"""Key providers, with real mounts, PyKMIP's server and SoftHSM."""

import contextlib
import http.client
import itertools
import json
import os
import pty
import re
import resource
import select
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import capture
import key_memory
import library_keys
from harness import (BIN, PATIENCE_SEC, bulkhead, edit_config, free_address, read_config, refused,
                     succeeded, wait_until, write_synced)
from key_memory import expand, unwrap
from key_providers import Kmip, Token, write_config
from libbulkhead import run_scene
from rest import Refused, Rest

PASSPHRASE = "correct horse, bättery staple"


@pytest.fixture
def kmip(workspace):
    server = Kmip(workspace / "kmip")
    yield server
    server.child.process.kill()
    server.child.wait()


@pytest.fixture
def token(workspace, monkeypatch):
    return Token(workspace / "token", monkeypatch)


@pytest.fixture
def passphrase(workspace):
    (workspace / "passphrase").write_text(PASSPHRASE + "\n")
    return workspace / "passphrase"


@pytest.fixture
def realm(kmip, token, make_realm):
    made = make_realm("--servers", "2", "--ec", "1+1")
    edit_config(made.config, kmip=kmip.file, pkcs11=token.file)
    kmip.wait()
    return made


class Host:
    """Runs `bulkhead key`, which needs no realm."""

    def __init__(self, home, **keys):
        self.config = write_config(home / "host.conf", mds=free_address(), credential="none",
                                   key_directory="keys", **keys)

    def run(self, *arguments, **options):
        return bulkhead("--config", self.config, "key", *arguments, start_new_session=True,
                        **options)

    def create(self, *arguments):
        return succeeded(self.run("create", *arguments)).strip()

    def show(self, *arguments):
        return json.loads(succeeded(self.run("show", *arguments, "--json")))

    def cannot_tell(self, reference, **options):
        return refused(self.run("show", reference, **options))


@contextlib.contextmanager
def changed(path, **keys):
    before = path.read_text()
    edit_config(path, **keys)
    yield
    path.write_text(before)


def key_path(volume):
    return "/v1/tenants/{}/volumes/{}/key".format(*volume.split("/"))


def wrapping_key(realm, reference):
    text = (realm.directory / "keys" / reference.removeprefix("file:")).read_text()
    return expand(bytes.fromhex(text), b"bulkhead wrap 1")[:32]


def refuses_mount(realm, volume, *options):
    path = realm.directory.with_name("refused")
    path.mkdir(exist_ok=True)
    return refused(bulkhead("--config", realm.config, "mount", *options, volume, path))


def at_a_terminal(config, *arguments, typing):
    """Answers each prompt, and returns the exit status and all that the terminal showed."""
    pid, terminal = pty.fork()
    if not pid:
        os.execv(BIN / "bulkhead", ["bulkhead", "--config", config, *arguments])
    shown, answers = b"", list(typing)
    with contextlib.suppress(OSError):
        while select.select([terminal], [], [], PATIENCE_SEC)[0]:
            shown += os.read(terminal, 4096)
            if shown.endswith(b": ") and answers:
                os.write(terminal, answers.pop(0).encode() + b"\n")
    status = os.waitpid(pid, 0)[1]
    os.close(terminal)
    return status, shown.decode()


def test_key_files_and_passphrases(workspace, passphrase):
    host = Host(workspace)
    assert "is not a key reference" in host.cannot_tell("vault:x")
    assert "does not exist" in host.cannot_tell("file:a")  # nor does the directory
    locked = host.create("file:a", "--passphrase-file", passphrase)
    assert locked == "file:a" and "exists" in refused(host.run("create", locked))
    assert host.show(locked, "--passphrase-file", passphrase)["usable"]
    assert "needs a passphrase" in host.show(locked)["cause"]
    assert "wrong passphrase" in host.show(locked, "--passphrase-file", host.config)["cause"]
    assert "holds no passphrase" in host.show(locked, "--passphrase-file", "/dev/null")["cause"]

    asking = "key", "create", "file:b", "--passphrase-file", "-"
    status, shown = at_a_terminal(host.config, *asking, typing=[PASSPHRASE, "another"])
    assert status and "differ" in shown and host.show("file:b")["state"] == "gone"
    status, shown = at_a_terminal(host.config, *asking, typing=[PASSPHRASE] * 2)
    assert status == 0 and "horse" not in shown
    assert host.show("file:b", "--passphrase-file", passphrase)["usable"]

    os.link(workspace / "keys/a", workspace / "keys/link")
    assert "--force" in refused(host.run("delete", locked))
    assert "Destroyed" in succeeded(host.run("delete", locked, "--force"))
    assert host.show(locked)["state"] == host.show("file:link")["state"] == "gone"
    assert "not a key file" in refused(host.run("delete", f"file:{passphrase}", "--force"))


def check_a_kmip_server(workspace, kmip):
    host = Host(workspace, kmip=kmip.file, key_timeout_sec=100)
    kmip.wait()
    reference = host.create("kmip")
    assert host.show(reference) == {"reference": reference, "state": "present", "usable": True,
                                    "cause": None}
    with changed(kmip.file, server=f"{free_address()}, {kmip.address}"):
        assert host.show(reference)["usable"]
    with changed(kmip.file, certificate="neighbour.pem", key="neighbour.key"):
        assert "refused to describe" in host.cannot_tell(reference)
    with changed(kmip.file, certificate="stranger.pem", key="stranger.key"):
        assert "certificate" in host.cannot_tell(reference)
    with changed(kmip.file, authority="stranger.pem"):
        assert "TLS with" in host.cannot_tell(reference)
    with changed(kmip.file, server=kmip.address.replace("127.0.0.1", "localhost")):
        assert re.search("mismatch|refused", host.cannot_tell(reference))

    # A reference cannot name an address.
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        assert "no readable kmip file" in host.cannot_tell(f"kmip:{address}/1")
        assert "names no KMIP key" in host.cannot_tell(f"kmip://{address}/1")
        assert not select.select([other], [], [], 0)[0]
        with changed(kmip.file, server=address), changed(host.config, key_timeout_sec=1):
            assert "timed out" in host.cannot_tell(reference)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(kmip.home / "server.pem", kmip.home / "server.key")
    for answer in b"\x42\x00\x7b\x01\xff\xff\xff\xf8", b"\x42\x00\x7b\x01\0\0\0\0":
        with socket.create_server(("127.0.0.1", 0)) as other, ThreadPoolExecutor() as pool, \
                changed(kmip.file, server=f"127.0.0.1:{other.getsockname()[1]}"):
            line = pool.submit(host.cannot_tell, reference)
            other.settimeout(PATIENCE_SEC)
            with context.wrap_socket(other.accept()[0], server_side=True) as connection:
                connection.sendall(answer)
                assert "malformed" in line.result()

    assert "Destroyed" in succeeded(host.run("delete", reference, "--force"))
    assert host.show(reference)["state"] == "gone"
    assert "no key" in succeeded(host.run("delete", reference, "--force"))


def test_a_pkcs11_token(workspace, token):
    host = Host(workspace, pkcs11=token.file, key_timeout_sec=100)
    reference, other = host.create("pkcs11"), host.create("pkcs11:token=safe%20one")
    assert re.fullmatch(r"pkcs11:token=safe%20one;object=bulkhead-\w{16}", reference)
    assert host.show(reference + ";type=secret-key")["usable"]
    for bad in (f"{reference}?module-path={workspace}/module.so", f"{reference}?pin-value=1234",
                f"{reference};pin-source={token.pin_file}", f"{reference};type=cert",
                "pkcs11:token=safe%20one", "pkcs11:object=a", "pkcs11:%"):
        assert "names no PKCS#11 key" in host.cannot_tell(bad)
    assert "no readable pkcs11 file" in host.cannot_tell("pkcs11:token=another;object=a")
    assert "has 0 tokens" in host.cannot_tell(reference + ";serial=1")
    with changed(token.file, module="absent.so"):
        assert "cannot load" in host.cannot_tell(reference)
    with changed(token.file, pin_file=host.config):
        assert "wrong PIN" in host.cannot_tell(reference)

    os.mkfifo(workspace / "silent")  # which the module waits to open
    with changed(host.config, key_timeout_sec=1):
        assert "did not answer in 1 s" in host.cannot_tell(
            reference, env={**os.environ, "SOFTHSM2_CONF": str(workspace / "silent")})

    assert "Destroyed" in succeeded(host.run("delete", reference, "--force"))
    assert host.show(reference)["state"] == "gone" and host.show(other)["usable"]


def check_erasing(realm, kind, reference, *aliases):
    """No spelling of a key gets it destroyed while another volume has it."""
    def erase(volume):
        return "volume", "erase", volume, "--confirm", volume

    def create(name, alias):
        Rest.of(realm).post("/v1/tenants/demo/volumes", name=name, storageset="default",
                            key_reference=alias)

    create("alone", aliases[0])
    assert "plain spelling" in realm.refuses(*erase("demo/alone"))
    realm.cli("volume", "erase", "demo/alone", "--keep-key")
    realm.cli("volume", "create", f"demo/{kind}", "--storageset", "default", "--key", aliases[0])
    for alias in aliases:
        create("twin", alias)
        assert "also the key of volume demo/twin" in realm.refuses(*erase(f"demo/{kind}"))
        Rest.of(realm).delete("/v1/tenants/demo/volumes/twin")
    [key] = realm.json(*erase(f"demo/{kind}"))["keys"]
    assert (key["reference"], key["outcome"]) == (reference, "destroyed")
    assert realm.json("key", "show", reference)["state"] == "gone"


def check_rewrapping_outages_and_destroyed_keys(realm, kmip, token, passphrase):
    admin = Rest.of(realm)
    first = admin.get(key_path("demo/data"))
    volume_key = unwrap(first, wrapping_key(realm, first["key_reference"]))
    old = first["key_reference"]

    def move_to(*place, options=()):
        nonlocal old
        new = realm.cli("key", "create", *place, *options).strip()
        realm.cli("volume", "rewrap", "demo/data", "--key", new, *options)
        realm.cli("key", "delete", old, "--force")
        assert admin.get("/v1/tenants/demo/volumes/data")["key_reference"] == new
        write_synced(realm.mnt / place[0], new.encode())  # by the mount that began under the first
        mount = realm.mount(*options)
        assert (mount.path / place[0]).read_text() == new
        old = new
        return mount

    mount = move_to("kmip")
    assert unwrap(admin.get(key_path("demo/data")), kmip.value(old)) == volume_key
    assert "destroyed or never" in realm.refuses("volume", "rewrap", "demo/data", "--key",
                                                 "kmip:vault/99")
    assert "already uses" in realm.refuses("volume", "create", "demo/twin", "--storageset",
                                           "default", "--key", old)
    kmip.child.freeze()
    with changed(realm.config, key_timeout_sec=1):
        assert "cannot reach the KMIP server vault" in refuses_mount(realm, "demo/data")
    realm.mds.kill()  # rejoining needs no key
    realm.up()
    write_synced(mount.path / "outage", b"written meanwhile")
    kmip.child.thaw()

    assert (move_to("pkcs11").path / "outage").read_bytes() == b"written meanwhile"
    with changed(token.file, pin_file=passphrase):
        assert "wrong PIN" in refuses_mount(realm, "demo/data")

    move_to("file", options=("--passphrase-file", passphrase))
    assert "needs a passphrase" in refuses_mount(realm, "demo/data")
    assert "wrong passphrase" in refuses_mount(realm, "demo/data", "--passphrase-file",
                                               token.pin_file)
    path = realm.directory.with_name("typed")
    path.mkdir()
    assert at_a_terminal(realm.config, "mount", "demo/data", path, "--passphrase-file", "-",
                         typing=[PASSPHRASE])[0] == 0
    assert (path / "outage").exists()

    last = realm.cli("key", "create", "kmip").strip()
    assert at_a_terminal(realm.config, "volume", "rewrap", "demo/data", "--key", last,
                         typing=[PASSPHRASE])[0] == 0

    # A tenant's admin needs only a token, which mounts nothing.
    home, final = realm.directory, realm.cli("key", "create", "pkcs11").strip()
    (home / "ca").write_text(admin.authority)
    (home / "secret").write_text(
        admin.post("/v1/tokens", role="tenant-admin", tenant="demo")["secret"])
    config = write_config(home / "tenant", mds=admin.address, authority="ca", token_file="secret",
                          kmip=kmip.file, pkcs11=token.file)
    succeeded(bulkhead("--config", config, "volume", "rewrap", "demo/data", "--key", final))
    assert "token is not enough" in refused(
        bulkhead("--config", config, "mount", "demo/data", home.with_name("refused")))

    doomed = realm.cli("key", "create", "kmip").strip()
    check_erasing(realm, "kmip", doomed, doomed.replace("/", "/0"))
    doomed = token.import_key("doomed", "07")
    check_erasing(realm, "pkcs11", doomed, "pkcs11:token=safe%20one;id=%07",
                  doomed + ";type=secret-key")
    realm.cli("key", "delete", final, "--force")
    assert "was destroyed" in refuses_mount(realm, "demo/data")


def test_kmip_rewrapping_outages_and_destroyed_keys(realm, workspace, kmip, token, passphrase):
    check_a_kmip_server(workspace, kmip)
    check_rewrapping_outages_and_destroyed_keys(realm, kmip, token, passphrase)


def test_a_rewrap_is_all_or_nothing(make_realm):
    realm = make_realm("--servers", "2", "--ec", "1+1")
    admin, path = Rest.of(realm), key_path("demo/data")
    first = admin.get(path)
    references = [first["key_reference"], realm.cli("key", "create").strip()]
    realm.cli("volume", "rewrap", "demo/data", "--key", references[1])
    wrapped = dict(zip(references, [first["wrapped_key"], admin.get(path)["wrapped_key"]]))
    assert len({unwrap({**first, "wrapped_key": text}, wrapping_key(realm, reference))
                for reference, text in wrapped.items()}) == 1
    for change in (lambda **body: admin.put(path, **body),
                   lambda **body: admin.post(path + "/rewrap", replaces="AQID", **body)):
        with pytest.raises(Refused, match="409.*ESTALE"):
            change(key_reference=references[1], wrapped_key="BAUG")

    def go_back_and_forth(begun):
        with contextlib.suppress(OSError, http.client.HTTPException):
            for old, new in itertools.cycle([references[::-1], references]):
                admin.post(path + "/rewrap", key_reference=new, wrapped_key=wrapped[new],
                           replaces=wrapped[old])
                begun.set()

    for delay_sec in 0.005, 0.012:
        with ThreadPoolExecutor() as pool:
            rewrapping = pool.submit(go_back_and_forth, begun := threading.Event())
            wait_until(lambda: begun.wait(1) or rewrapping.done())
            select.select([], [], [], delay_sec)
            realm.mds.kill()
            rewrapping.result()
        realm.up()
        stored = admin.get(path)
        assert stored["wrapped_key"] == wrapped[stored["key_reference"]]
        realm.cli("volume", "rewrap", "demo/data", "--key", references[1])
        assert admin.get("/v1/tenants/demo/volumes/data")["key_reference"] == references[1]
        wrapped[references[1]] = admin.get(path)["wrapped_key"]
    assert realm.mount().unmount() == 0


def test_where_keys_lie_in_memory(realm, kmip, token, passphrase):
    """Also that a volume with only a reference gets its key from its first mount."""
    admin = Rest.of(realm)
    needles = {"PIN": token.PIN.encode(), "passphrase": PASSPHRASE.encode()}
    volume_keys = {}
    edit_config(realm.config, passphrase_file=passphrase)
    for volume in library_keys.VOLUMES:
        kind = volume.split("/")[1]
        reference = realm.cli("key", "create", kind).strip()
        admin.put(key_path(volume).removesuffix("/key"), key_reference=reference,
                  storageset="default", cipher="aes-256-gcm" if kind == "kmip" else "aes-256-xts")
        assert admin.get(key_path(volume))["wrapped_key"] == ""
        with contextlib.closing(capture.Relay(realm)) as relay:
            config = write_config(realm.directory / kind, **{**read_config(realm.config),
                                                             "mds": relay.address})
            mount = realm.mount(volume=volume, config=config)
            for index in range(12):  # enough for the table of remembered keys
                write_synced(mount.path / str(index), os.urandom(5000))
            write_synced(mount.path / "proof", volume.encode())
            assert len([file.read_bytes() for file in mount.path.iterdir()]) == 13
            assert resource.prlimit(mount.pid, resource.RLIMIT_CORE) == (1, 1)

            # Rewrapping under a key that the test knows reveals the volume key.
            (realm.directory / "keys" / kind).write_text(os.urandom(32).hex())
            realm.cli("volume", "rewrap", volume, "--key", f"file:{kind}")
            key = unwrap(admin.get(key_path(volume)), wrapping_key(realm, kind))
            realm.cli("volume", "rewrap", volume, "--key", reference)
            volume_keys[volume] = key
            salts = set(re.findall(rb"\x32\x10(.{16})", b"".join(relay.streams), re.S))
            own = key_memory.halves("volume", key) | key_memory.halves(
                "seal", expand(key, b"bulkhead seal 1"))
            for salt in salts:
                own |= key_memory.halves(f"chunk {salt.hex()}",
                                         expand(key, b"bulkhead chunk 1" + salt))
            if kind == "file":
                needles |= key_memory.secrets_of(
                    realm.directory / "keys" / reference.removeprefix("file:"), PASSPHRASE)
            found = key_memory.search(mount.pid, needles | own | {"control": os.fsencode(config)})
            assert mount.unmount() == 0
        assert found["exposed"] == {"control"}
        assert {name.split()[0] for name in found["guarded"]} == {"volume", "seal", "chunk"}

    with ThreadPoolExecutor() as pool:
        scene = pool.submit(run_scene, library_keys.uses_each_provider, realm)
        mark = realm.directory / "scene"
        wait_until(lambda: mark.exists() or (scene.done() and scene.result()))
        found = key_memory.search(int(mark.read_text()), needles | volume_keys)
        mark.unlink()
        scene.result()
    assert found == {"guarded": set(volume_keys), "exposed": set()}
