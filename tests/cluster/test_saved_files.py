"""Every file that people write or save, for every program, as editors and shells leave it."""

import json
import os
import re

from harness import (BIN, bulkhead, edit_config, free_address, read_config, refused, run, succeeded,
                     write_synced)

BOM = "\ufeff"
# A line to add to a config file, and the complaint about it. KEY is a key that the file has.
BAD_LINES = [("lisen = x", "unknown key 'lisen'"), ("KEY = x", "KEY is set twice")]


def mangle(path):
    """All that any text file must survive."""
    lines = path.read_text().splitlines()
    path.write_text(BOM + "\r\n".join(["", *(f" \t{line} \u00a0" for line in lines)]), newline="")


def mangle_config(path):
    keys = read_config(path)
    path.write_text("".join(f"{key.upper()}\u00a0\t=  {value}\t# why\n\n"
                            for key, value in keys.items()))
    mangle(path)


def save_as_utf16(path):
    path.write_text(path.read_text(encoding="utf-8-sig"), encoding="utf-16")


def check_config(path, complain, key, bad_values):
    """`complain` runs the program that reads `path`, and gives its complaint."""
    good = read_config(path)
    cases = [([*good.items(), line.replace("KEY", key).split(" = ")], cause.replace("KEY", key))
             for line, cause in BAD_LINES]
    for name, value, cause in [(key, f'"{good[key]}"', "without quotes"), *bad_values]:
        cases.append(([*(pair for pair in good.items() if pair[0] != name), (name, value)], cause))
    original = path.read_bytes()
    for pairs, cause in cases:
        path.write_text(BOM + "".join(f"{k} = {v}\r\n" for k, v in pairs), newline="")
        said = complain()
        assert f"{path}, line {len(pairs)}: " in said and cause in said, said
    save_as_utf16(path)
    assert f"{path}, line 1: this is not UTF-8" in complain()
    path.write_bytes(original)


def describe_providers(realm):
    """Neither can be reached, and the complaint shows that its files were understood."""
    kmip, pkcs11, pin = (realm.directory / name for name in ("kmip", "pkcs11", "pin"))
    kmip.write_text(f"name = vault\nserver = {free_address()}\nauthority = ca.pem\n"
                    "certificate = me.pem\n")
    for name, model in ("ca.pem", "authority.pem"), ("me.pem", "credential"):
        text = (realm.directory / model).read_text()
        (realm.directory / name).write_text(BOM + text.replace("\n", " \r\n"), newline="")
    pkcs11.write_text("token = safe\nmodule = absent.so\npin_file = pin\n")
    pin.write_text(BOM + "1234\r\n", newline="")
    edit_config(realm.config, kmip=kmip, pkcs11=pkcs11)
    return kmip, pkcs11


def ask_kmip(realm):
    return realm.refuses("key", "show", "kmip:vault/1")


def ask_pkcs11(realm):
    return realm.refuses("key", "show", "pkcs11:token=safe;object=a")


def check_complaints(realm, kmip, pkcs11):
    def daemon(program, config):
        return lambda: refused(run(BIN / program, "--config", config))

    server, mds = realm.servers[0].config, realm.mds.config
    address = "write it as HOST:PORT"
    for row in [
        (realm.config, lambda: realm.refuses("status"), "mds",
         [("mds", "127.0.0.1:1 127.0.0.1:2", address), ("key_directory", "~/keys", "in full")]),
        (realm.config, lambda: refused(run(BIN / "bulkhead-client", "--config", realm.config,
                                           "demo/data", realm.mnt)), "mds",
         [("metrics_listen", "9000", "HOST:PORT")]),
        (realm.config, lambda: realm.refuses("bench", "/", "--library", "demo/data"), "mds", []),
        (server, daemon("bulkhead-server", server), "listen",
         [("listen", "7401", address), ("target", "data, more", "one path a line")]),
        (mds, daemon("bulkhead-mds", mds), "listen",
         [("listen", "7400", address), ("api_names", "a b", "is no host"),
          ("etcd", "127.0.0.1:1", "is no etcd endpoint")]),
        (kmip, lambda: ask_kmip(realm), "name", [("server", "5696", "HOST:PORT")]),
        (pkcs11, lambda: ask_pkcs11(realm), "token", []),
    ]:
        check_config(*row)


def check_token_files(realm, workspace):
    config, token, authority = (workspace / name for name in ("config", "token", "authority.pem"))
    address = realm.json("mds", "list")[0]["address"]
    config.write_text(f"mds = {address}\ntoken_file = token\nauthority = authority.pem\n")
    token.write_text(realm.json("token", "create", "--role", "operator")["secret"])
    authority.write_text((realm.directory / "authority.pem").read_text())
    for path in token, authority:
        mangle(path)
    assert "demo" in succeeded(bulkhead("--config", config, "tenant", "list"))
    for path in token, authority:
        save_as_utf16(path)
        assert f"{path}, line 1: this is not UTF-8" in refused(
            bulkhead("--config", config, "tenant", "list"))


def check_join_token(realm, workspace):
    token = workspace / "join"
    token.write_text("\n".join(re.findall(".{1,72}", realm.cli("node", "token", "new"))))
    mangle(token)
    command = "node", "join", workspace / "new", "--token", "-", "--listen", free_address()
    with open(token, "rb") as source:
        succeeded(bulkhead(*command, stdin=source))


def check_passphrases(realm, workspace):
    path = workspace / "passphrase"
    path.write_text("open sesame")
    realm.cli("key", "create", "file:locked", "--passphrase-file", path)

    def show(data):
        path.write_bytes(data)
        return json.loads(realm.run("key", "show", "file:locked", "--passphrase-file", path,
                                    "--json").stdout)

    assert show(f"{BOM}open sesame\r\n\r\n".encode())["usable"]
    assert f"{path}, line 1: the passphrase starts or ends with white" in show(
        b"open sesame \n")["cause"]
    assert f"{path}, line 1: the passphrase is not UTF-8" in show(
        "open sesame".encode("utf-16"))["cause"]


def test_files_as_people_save_them(small_realm, workspace):
    realm = small_realm
    data = os.urandom(5000)
    write_synced(realm.mnt / "file", data)
    realm.down()
    kmip, pkcs11 = describe_providers(realm)
    check_complaints(realm, kmip, pkcs11)

    # As many MDS as a realm can have, with the one that runs at the end of the line.
    others = [f"[0000:0000:0000:0000:0000:0000:0000:0001]:{port}" for port in range(1, 64)]
    edit_config(realm.servers[0].config, mds=", ".join([*others, realm.mds.address]))
    addresses = [daemon.address for daemon in realm.servers]
    for path in kmip, pkcs11, realm.config, realm.mds.config, *(s.config for s in realm.servers):
        mangle_config(path)
    for pattern in "credential", "*/credential", "mds-0/authority", "keys/*.key":
        for path in realm.directory.glob(pattern):
            mangle(path)
    realm.up()
    assert (realm.mnt / "file").read_bytes() == data
    assert [(node["address"], node["state"]) for node in realm.json("node", "list")] == [
        (address, "up") for address in addresses]
    assert "cannot reach the KMIP server vault" in ask_kmip(realm)
    assert "cannot load" in ask_pkcs11(realm)

    check_token_files(realm, workspace)
    check_join_token(realm, workspace)
    check_passphrases(realm, workspace)
