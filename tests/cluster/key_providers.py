"""A KMIP server and a PKCS#11 token for tests. Each has a `file` for the client's config."""

import os
import socket
import sqlite3
import sys
from pathlib import Path

from harness import Child, edit_config, free_address, run, succeeded

MODULE = "/usr/lib/softhsm/libsofthsm2.so"

# PyKMIP's own server, less its helper processes, which would outlive a kill.
SERVER = """
import multiprocessing, sys, types
from kmip.services.server import monitor, server
multiprocessing.Manager = lambda: types.SimpleNamespace(dict=dict)
monitor.PolicyDirectoryMonitor.start = lambda self: None
home, port = sys.argv[1:]
kmip = server.KmipServer(
    hostname="127.0.0.1", port=int(port), certificate_path=f"{home}/server.pem",
    key_path=f"{home}/server.key", ca_path=f"{home}/ca.pem", auth_suite="TLS1.2", config_path=None,
    log_path=f"{home}/log", policy_path=f"{home}/policies", enable_tls_client_auth=True,
    tls_cipher_suites="ECDHE-ECDSA-AES256-GCM-SHA384", database_path=f"{home}/database")
kmip.start()
kmip.serve()
"""


def certify(home, name, *options):
    succeeded(run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
                  "-nodes", "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem",
                  *options, cwd=home))


def write_config(path, **keys):
    path.write_text("")
    edit_config(path, **keys)
    return path


class Kmip:
    """Named `vault`. It starts at once; `wait` returns when it listens."""

    def __init__(self, home):
        self.home, self.address = home, free_address()
        (home / "policies").mkdir(parents=True)
        certify(home, "ca")
        signed = "-CA", "ca.pem", "-CAkey", "ca.key", "-addext"
        certify(home, "server", *signed, "subjectAltName=IP:127.0.0.1")
        for name in "client", "neighbour":
            certify(home, name, *signed, "extendedKeyUsage=clientAuth")
        certify(home, "stranger")
        self.file = write_config(home / "vault.conf", name="vault", server=self.address,
                                 authority="ca.pem", certificate="client.pem", key="client.key")
        self.child = Child(home.with_suffix(".log"), sys.executable, "-c", SERVER, home,
                           self.address.split(":")[1])

    def wait(self):
        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", int(self.address.split(":")[1]))) == 0
        self.child.wait_until(listens)

    def value(self, reference):
        """The key itself, from the server's database."""
        with sqlite3.connect(self.home / "database") as database:
            return database.execute("select value from managed_objects where uid = ?",
                                    [reference.split("/")[1]]).fetchone()[0]


class Token:
    """Labelled `safe one`, in the SoftHSM of this process and its children."""

    PIN = "the token's own PIN"

    def __init__(self, home, monkeypatch):
        self.home = home
        (home / "tokens").mkdir(parents=True)
        (home / "softhsm.conf").write_text(f"directories.tokendir = {home}/tokens\n")
        monkeypatch.setenv("SOFTHSM2_CONF", os.fspath(home / "softhsm.conf"))
        succeeded(run("softhsm2-util", "--init-token", "--free", "--label", "safe one", "--pin",
                      self.PIN, "--so-pin", "officer"))
        self.pin_file = Path(home, "pin")
        self.pin_file.write_text(self.PIN + "\n")
        self.file = write_config(home / "safe.conf", token="safe one", module=MODULE,
                                 pin_file="pin")

    def import_key(self, label, hex_id):
        """The plain reference of a new key that has an id as well."""
        (self.home / label).write_text(os.urandom(16).hex())  # the tool reads it as a line of text
        succeeded(run("softhsm2-util", "--import", self.home / label, "--aes", "--token",
                      "safe one", "--label", label, "--id", hex_id, "--pin", self.PIN))
        return f"pkcs11:token=safe%20one;object={label}"
