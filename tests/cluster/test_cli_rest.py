"""How the CLI reaches the REST API: whom it trusts, what it shows, and when it asks again."""

import contextlib
import http.client
import os
import re
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import (PATIENCE_SEC, bulkhead, edit_config, free_address, refused, run, succeeded)
from rest import Rest


class Relay:
    """Stands where an MDS would, and passes single requests on to the real one."""

    def __init__(self, realm, credential=None):
        self.api = Rest.of(realm)
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(credential or realm.mds.home / "credential")
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(PATIENCE_SEC)
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"

    def accept(self):
        return self.context.wrap_socket(self.listener.accept()[0], server_side=True)

    def apply_one(self):
        """Returns the caller's connection, on which no reply has been sent."""
        caller = self.accept()
        with caller.makefile("rb") as stream:
            method, path, _ = stream.readline().decode().split()
            headers = http.client.parse_headers(stream)
            body = stream.read(int(headers["Content-Length"]))
        key = {"Idempotency-Key": headers["Idempotency-Key"]}
        assert self.api.request(method, path, body, key).status == 201
        return caller

    def close(self):
        self.listener.close()


@pytest.fixture
def realm(make_realm):
    return make_realm("--servers", "2", "--ec", "1+1")


def config_with(realm, *addresses):
    config = realm.directory / "relayed"
    config.write_text(realm.config.read_text())
    edit_config(config, mds=",".join(addresses))
    return "--config", config


def test_a_change_is_applied_once_whichever_mds_fails(realm):
    real = realm.mds.address
    with contextlib.closing(Relay(realm)) as relay, ThreadPoolExecutor() as pool:
        config = config_with(realm, relay.address, real)
        creating = pool.submit(realm.cli, *config, "volume", "create", "demo/once",
                               "--storageset", "default")
        relay.apply_one().close()  # it dies with the reply
        assert "Created" in creating.result()
        assert os.path.exists(realm.json("volume", "show", "demo/once")["key_file"])

    with contextlib.closing(Relay(realm)) as relay, ThreadPoolExecutor() as pool:
        config = config_with(realm, relay.address, real)
        creating = pool.submit(realm.cli, *config, "tenant", "create", "once")
        with relay.apply_one():  # it freezes with the reply
            creating.result()
        # One is dead, and one was frozen from the start.
        config = config_with(realm, free_address(), relay.address, real)
        assert "exists" in realm.refuses(*config, "tenant", "create", "once")


def test_whom_it_trusts_and_what_it_shows(realm):
    url, = re.findall(r"https://\S+/v1", realm.up())
    authority = realm.directory / "authority.pem"
    assert "PRIVATE" not in authority.read_text()
    assert "demo" in succeeded(run("curl", "-sS", "--noproxy", "*", "--cacert", authority, "--cert",
                                   realm.directory / "credential", f"{url}/tenants"))
    proxied = {**os.environ, "https_proxy": f"http://{free_address()}", "no_proxy": "",
               "NO_PROXY": ""}
    succeeded(bulkhead("--config", realm.config, "tenant", "list", env=proxied))

    # A storage node's certificate is the realm's too, but does not make it an MDS.
    with contextlib.closing(Relay(realm, realm.servers[0].home / "credential")) as relay:
        with ThreadPoolExecutor() as pool:
            asking = pool.submit(realm.refuses, *config_with(realm, relay.address), "status")
            with pytest.raises(OSError):
                relay.accept()
            assert "do not trust each other" in asking.result()

    def as_holder(*arguments, **variables):
        return bulkhead("--config", config, *arguments, env={**os.environ, **variables})

    token = Rest.of(realm).post("/v1/tokens", role="billing")["secret"]
    config = realm.directory / "holder"
    config.write_text(f"mds = {realm.mds.address}\n")
    assert "authority = FILE" in refused(as_holder("tenant", "list", BULKHEAD_TOKEN=token))
    edit_config(config, authority="authority.pem", token_file="token")
    assert "bulkhead login" in refused(as_holder("tenant", "list"))
    (realm.directory / "token").write_text(token + "\r\n")
    assert "demo" in succeeded(as_holder("tenant", "list"))
    refused(as_holder("tenant", "create", "more"))
    refused(as_holder("tenant", "list", BULKHEAD_TOKEN=token[:-4]))
    assert "does not hold a token" in refused(as_holder("status", BULKHEAD_TOKEN="two\nlines"))
