"""The REST API as a portal uses it, and its limits."""

import base64
import concurrent.futures
import contextlib
import json
import secrets
import socket
import ssl
import time
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness import KIB, PATIENCE_SEC, edit_config, read_config, run, succeeded, wait_until
from rest import Refused, Rest

PLAIN = {"storageset": "default", "cipher": "none"}
DATA = "/v1/tenants/demo/volumes/data"
ADDRESS_CONNECTIONS = 64
HEAD_SEC = 10


def refusal(call, *arguments, **keywords):
    with pytest.raises(Refused) as caught:
        call(*arguments, **keywords)
    return caught.value


def spell(key):
    return base64.b64encode(key.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)).decode()


def test_curl_alone_onboards_a_tenant_whose_volume_mounts(small_realm, workspace):
    realm = small_realm
    admin = Rest.of(realm)
    (workspace / "realm.pem").write_text(admin.authority)
    (workspace / "acme.key").write_text(secrets.token_hex(32))
    (workspace / "acme.key").chmod(0o600)
    path = "/v1/tenants/acme/volumes/data"
    wish = {"storageset": "default", "key_reference": "file:acme.key", "quota_bytes": 1 << 30,
            "credential": {"label": "portal"}}

    def curl(**changes):
        body, status = succeeded(run(
            "curl", "-sS", "--noproxy", "*", "--cacert", workspace / "realm.pem",
            "--cert", admin.credential, "-w", "%{http_code}", "-X", "PUT",
            "-d", json.dumps(wish | changes), f"https://{admin.address}{path}")).rsplit("\n", 1)
        return int(status), json.loads(body)

    status, first = curl()
    assert (status, first["created"], first["volume"]["name"]) == (201, True, "acme/data")
    (workspace / "acme.pem").write_text(first["pem"])
    (workspace / "acme.pem").chmod(0o600)
    config = workspace / "acme.config"
    config.write_text(f"mds = {admin.address}\ncredential = acme.pem\nkey_directory = .\n")
    mount = realm.mount(volume="acme/data", config=config)
    (mount.path / "hello").write_text("hello")

    status, again = curl()
    assert (status, again["created"]) == (200, False)
    assert again["credential"] == first["credential"]
    assert again["volume"]["family"] == first["volume"]["family"]
    status, differs = curl(quota_bytes=1 << 20)
    assert (status, differs["error"]["code"]) == (409, "EEXIST")

    [client] = admin.all(path + "/clients", "clients")
    assert (client["mount_point"], client["credential"]) == (str(mount.path), 1)
    own = admin.with_credential(workspace / "acme.pem")
    assert own.get(path)["quota_bytes"] == 1 << 30
    assert len(own.get(path + "/map")["nodes"]) == 3
    key = ec.generate_private_key(ec.SECP256R1())
    renewed = own.post("/v1/renew", public_key=spell(key))
    certificate = x509.load_pem_x509_certificate(renewed["certificate"].encode())
    assert renewed["pem"] is None
    assert certificate.public_key().public_numbers() == key.public_key().public_numbers()
    assert mount.unmount() == 0

    assert refusal(own.post, path + "/credentials").status == 403
    admin.delete(path + "/credentials/1")
    assert refusal(own.get, path).status == refusal(own.post, "/v1/renew").status == 401
    wait_until(lambda: {f"POST {path}/credentials", f"GET {path}"} <= {
        record["subject"] for record in admin.all("/v1/tenants/acme/audit/records", "records")
        if record["action"] == "api.call" and record["refusal"]})
    wait_until(lambda: admin.get(path)["inodes"] == 2)
    assert refusal(admin.delete, path).code == "ENOTEMPTY"
    admin.delete(path, force=True)
    assert refusal(admin.get, path).status == 404


def check_pages(admin):
    admin.post("/v1/tenants", name="t1")
    for index in range(3):
        admin.put(f"/v1/tenants/t0/volumes/v{index}", **PLAIN)
    for index in range(11):
        admin.post(DATA + "/credentials", label=f"host-{index}")
    for path, key, count in [("/v1/volumes", "volumes", 4), ("/v1/tenants", "tenants", 3),
                             ("/v1/tenants/t0/volumes", "volumes", 3), ("/v1/nodes", "nodes", 3),
                             ("/v1/status", "nodes", 3), ("/v1/targets", "targets", 3),
                             (DATA + "/credentials", "credentials", 11)]:
        page = admin.get(path, limit=2)
        assert len(page[key]) == 2 and page["next"], path
        whole, paged = ([item.get("name") or item["id"] for item in items]
                        for items in (admin.get(path)[key], admin.all(path, key, limit=2)))
        assert paged == whole == sorted(set(whole)) and len(whole) == count, path


def check_repeats(admin):
    def create(key):
        return admin.request("POST", "/v1/tenants", {"name": "once"}, {"Idempotency-Key": key})

    assert [create(key).status for key in "aab"] == [201, 201, 409]
    ids = [admin.request("POST", DATA + "/credentials", {}, {"Idempotency-Key": key})
           .json["credential"]["id"] for key in "aab"]
    assert ids[0] == ids[1] != ids[2]

    assert admin.patch(DATA, quota_bytes=1 << 30, protect=True)["protect"]
    changed = admin.patch(DATA, quota_bytes=None)
    assert (changed["quota_bytes"], changed["protect"]) == (None, True)


def check_bad_input(admin):
    volume = "/v1/tenants/new/volumes/v"
    for method, path, body, status, words in [
        ("PUT", volume, PLAIN | {"quota": 1}, 400, "'quota'"),
        ("PUT", volume, PLAIN | {"credential": {"squash": True}}, 400, "'credential.squash'"),
        ("PUT", volume, PLAIN | {"quota_bytes": "1G"}, 400, "'quota_bytes'"),
        ("PUT", volume, PLAIN | {"quota_bytes": -1}, 400, "'quota_bytes'"),
        ("PUT", volume, PLAIN | {"root_uid": 1 << 32}, 400, "'root_uid'"),
        ("PUT", volume, PLAIN | {"protect": None}, 400, "'protect'"),
        ("PUT", volume, PLAIN | {"cipher": "rot13"}, 400, "aes-256-gcm"),
        ("PUT", volume, PLAIN | {"public_key": "?"}, 400, "'public_key'"),
        ("PUT", volume, PLAIN | {"public_key": "AAAA"}, 400, "key"),
        ("PUT", volume, {}, 400, "'storageset'"),
        ("PUT", volume, [], 400, "object"),
        ("PUT", volume, b'{"storageset": "a", "storageset": "b"}', 400, "duplicate"),
        ("PUT", volume, b'{"storageset": "\xff"}', 400, "JSON"),
        ("PUT", volume, b'{"storageset": "default\\u0000"}', 400, "JSON"),
        ("PUT", volume, b"[" * 17, 400, "deeper than 16"),
        ("PUT", volume, b" " * (64 * KIB - 2) + b"{}", 400, "'storageset'"),
        ("POST", "/v1/upkeep", {"request": {"backup": "x"}}, 400, "'backup'"),
        ("GET", "/v1/tenants/demo%2Fdata/volumes", None, 400, "cannot name a tenant"),
        ("GET", "/v1/tenants/demo%00x", None, 400, "malformed"),
        ("GET", "/v1/nodes/a%0Ab", None, 400, "malformed"),
        ("GET", "/v1/targets/x", None, 400, "number"),
        ("GET", "/v1/volumes?limit=0", None, 400, "'limit'"),
        ("GET", "/v1/volumes?limit=1001", None, 400, "'limit'"),
        ("GET", "/v1/volumes?limit=1&limit=2", None, 400, "twice"),
        ("GET", "/v1/volumes?page=2", None, 400, "'page'"),
        ("DELETE", DATA + "?force=yes", None, 400, "'force'"),
        ("GET", "/v2/status", None, 404, "openapi"),
        ("PUT", "/v1/tenants", {}, 405, "GET, POST"),
    ]:
        response = admin.request(method, path, body)
        assert response.status == status and words in response.error["message"], (path, body)
    missing = admin.request("GET", "/v1/tenants/new")
    assert (missing.status, missing.error["code"], missing.error["errno"]) == (404, "ENOENT", 2)


def check_certificates(realm, admin, workspace):
    """Copies of the admin's certificate, each signed anew."""
    authority = realm.mds.home / read_config(realm.mds.config)["authority"]
    true_key = serialization.load_pem_private_key(authority.read_bytes(), None)
    model = x509.load_pem_x509_certificate(admin.credential.read_bytes())
    key = ec.generate_private_key(ec.SECP256R1())

    def status(signer, until):
        builder = x509.CertificateBuilder(model.issuer, model.subject, key.public_key(), 7,
                                          model.not_valid_before, until, list(model.extensions))
        path = workspace / "copy.pem"
        path.write_bytes(
            key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8,
                              serialization.NoEncryption())
            + builder.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
        return admin.with_credential(path).request("GET", "/v1/status").status

    assert status(true_key, model.not_valid_after) == 200
    assert status(true_key, model.not_valid_before) == 401
    assert status(key, model.not_valid_after) == 401


def open_tls(admin, source="127.0.0.1", name="localhost"):
    host, port = admin.address.split(":")
    plain = socket.create_connection((host, int(port)), PATIENCE_SEC, (source, 0))
    return admin.context.wrap_socket(plain, server_hostname=name)


def answer(admin, request, **where):
    """The status, or None if the connection is just closed."""
    with contextlib.suppress(ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError):
        with open_tls(admin, **where) as connection:
            connection.sendall(request)
            if reply := connection.recv(KIB):
                return int(reply.split()[1])
    return None


def check_limits(admin):
    post = b"POST /v1/tenants HTTP/1.1\r\nHost: x\r\n"
    get = b"GET /v1/status HTTP/1.1\r\nHost: x\r\n"
    assert answer(admin, post + b"Content-Length: 65537\r\n\r\n") == 413
    chunked = post + b"Transfer-Encoding: chunked\r\n\r\n"
    assert answer(admin, chunked + b'c\r\n{"name":"c"}\r\n0\r\n\r\n') == 201
    assert answer(admin, chunked + b"10001\r\n" + b" " * 0x10001 + b"\r\n") is None
    assert answer(admin, get + b"X: " + b"x" * 32 * KIB + b"\r\n\r\n") in (431, None)

    old = Rest(admin.address, admin.authority)
    old.context.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(OSError):
        open_tls(old)
    assert answer(admin, get + b"\r\n", name="portal.example") == 200
    with pytest.raises(ssl.SSLCertVerificationError):
        open_tls(admin, name="other.example")

    with contextlib.ExitStack() as stack:
        for _ in range(ADDRESS_CONNECTIONS):
            stack.enter_context(open_tls(admin, "127.0.0.2"))
        assert answer(admin, get + b"\r\n", source="127.0.0.2") is None
        assert answer(admin, get + b"\r\n") == 200
    wait_until(lambda: answer(admin, get + b"\r\n", source="127.0.0.2") == 200)


def check_crowds(admin):
    """Strangers at many addresses push out only each other."""
    host, port = admin.address.split(":")
    get = b"GET /v1/status HTTP/1.1\r\nHost: x\r\n\r\n"
    with contextlib.ExitStack() as stack:
        crowd = []
        for index in range(9 * ADDRESS_CONNECTIONS):
            crowd.append(stack.enter_context(socket.create_connection(
                (host, int(port)), HEAD_SEC - 2, (f"127.0.1.{1 + index % 100}", 0))))
            crowd[-1].sendall(b"\x16")
            if index >= 3 * ADDRESS_CONNECTIONS:
                with contextlib.suppress(ConnectionError):
                    while crowd[index - 3 * ADDRESS_CONNECTIONS].recv(KIB):
                        pass
        assert answer(admin, get) == 200


def check_late_bodies_and_secrets(realm, admin):
    made = admin.post("/v1/tokens", role="realm-admin")
    body = b'{"name": "late"}'
    with open_tls(admin) as connection:
        connection.sendall(f"POST /v1/tenants HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\n"
                           f"Authorization: Bearer {made['secret']}\r\n"
                           f"Content-Length: {len(body)}\r\n\r\n".encode())
        assert b" 100 " in connection.recv(KIB)
        admin.delete(f"/v1/tokens/{made['id']}")
        time.sleep(0.6)
        connection.sendall(body)
        assert b" 401 " in connection.recv(KIB)
    stranger = Rest(admin.address, admin.authority)
    assert stranger.request("DELETE", f"/v1/tokens/{made['secret']}").status == 401
    wait_until(lambda: "DELETE /v1/tokens/bht_" in realm.cli("audit", "export"))
    assert made["secret"][-16:] not in realm.cli("audit", "export")


def dawdle(connection):
    """Sends a header without end and without silence, until that fails."""
    with connection, pytest.raises(OSError):
        connection.sendall(b"GET /v1/status HTTP/1.1\r\nX: ")
        for _ in range(4 * (HEAD_SEC + PATIENCE_SEC)):
            connection.sendall(b"x")
            time.sleep(0.25)


def api_switches(mds):
    """How often each thread has gone to sleep: the API's two, and that of /metrics."""
    statuses = [path.read_text() for path in Path(f"/proc/{mds.pid}/task").glob("*/status")]
    return [status[status.index("voluntary_ctxt"):] for status in statuses
            if status.startswith(("Name:\tMHD", "Name:\tapi"))]


def test_pages_bad_input_and_limits(small_realm, workspace):
    realm = small_realm
    realm.mds.stop()
    edit_config(realm.mds.config, api_names="portal.example, 192.0.2.7")
    realm.up()
    admin = Rest.of(realm)
    check_pages(admin)
    check_repeats(admin)
    check_bad_input(admin)
    check_certificates(realm, admin, workspace)
    check_limits(admin)
    check_crowds(admin)
    check_late_bodies_and_secrets(realm, admin)

    def is_asleep():
        with contextlib.suppress(OSError):
            before = api_switches(realm.mds)
            time.sleep(0.3)
            return len(before) == 3 and api_switches(realm.mds) == before

    wait_until(is_asleep)


def check_failover(realm, gateways):
    """Any MDS serves any route, and a call that waits holds up no other."""
    wait_until(realm.in_sync)
    for index, gateway in enumerate(gateways):
        assert gateway.put(f"/v1/tenants/acme/volumes/v{index}", **PLAIN)["created"]
        assert len(gateway.get(DATA + "/clients")["clients"]) == 1

    primary = realm.primary(None)
    first, second = (gateway for gateway in gateways if gateway.address != primary.address)
    realm.etcd.freeze()
    primary.kill()
    waiting = first.connect()
    waiting.request("PUT", "/v1/tenants/acme/volumes/late", json.dumps(PLAIN))
    assert first.request("GET", "/v1/openapi.json").status == 200
    realm.etcd.thaw()
    with contextlib.closing(waiting):
        assert waiting.getresponse().status in (200, 201)

    assert len(second.all("/v1/tenants/acme/volumes", "volumes")) == 4
    assert len(second.get(DATA + "/clients")["clients"]) == 1
    wait_until(lambda: [mds["address"] for mds in second.get("/v1/mds")["mds"] if not mds["up"]]
               == [primary.address])
    realm.up()


@pytest.mark.soak
def test_three_mds_serve_through_a_kill_and_drop_slow_clients(make_realm):
    realm = make_realm("--servers", "2", "--ec", "1+1", "--mds", "3")
    gateways = [Rest.of(realm, index) for index in range(3)]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        slow = [pool.submit(dawdle, open_tls(gateway)) for gateway in gateways]
        check_failover(realm, gateways)
        for each in slow:
            each.result()
