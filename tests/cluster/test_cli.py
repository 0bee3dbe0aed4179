"""Each command against a running realm."""

import errno
import fcntl
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import janitor
from harness import (BIN, MIB, Child, Mount, bulkhead, edit_config, free_address,
                     fsync_path, is_mounted, read_config, refused, run, succeeded, wait_until,
                     write_synced)


@pytest.fixture
def realm(make_realm):
    return make_realm("--servers", "2", "--ec", "1+1")


def names(rows):
    return [row["name"] for row in rows]


def key_file(realm, volume="demo/data"):
    return Path(realm.json("volume", "show", volume)["key_file"])


def check_status_follows_the_servers(realm):
    status = realm.json("status", "--wait")
    assert status["protected"]
    assert names(status["nodes"]) == [f"server-{index}" for index in range(6)]
    assert [(row["ec"], row["state"]) for row in status["storagesets"]] == [("4+2", "protected")]
    heading, *rows = realm.cli("node", "list").splitlines()
    assert [row.index("127.0.0.1") for row in rows] == [heading.index("ADDRESS")] * 6

    realm.servers[3].kill()
    wait_until(lambda: realm.json("node", "show", "server-3")["state"] == "down")
    assert "NOT fully protected" in realm.cli("status")
    assert "still degraded" in realm.refuses("status", "--wait", "--timeout", "1")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(realm.cli, "status", "--wait")
        realm.up()
        assert "all data is fully protected" in waiting.result()


def check_nodes_and_storagesets(realm, workspace):
    credential = workspace / "extra.pem"
    realm.cli("node", "add", "extra", "--out", credential)
    assert credential.stat().st_mode & 0o777 == 0o600
    assert "exists" in realm.refuses("node", "add", "other", "--out", credential)
    assert "cannot write" in realm.refuses("node", "add", "other", "--out", workspace / "no/file")
    assert "other" not in names(realm.json("node", "list"))
    assert str(realm.servers[0].data) in realm.cli("node", "show", "server-0")

    create = ("storageset", "create", "small", "--ec", "2+1", "server-0", "server-1")
    assert "at least 3 nodes" in realm.refuses(*create)
    assert "nobody" in realm.refuses(*create, "nobody")
    assert "never reported" in realm.refuses(*create, "extra")
    assert "failure domain" in realm.run(*create, "server-2").stderr
    assert names(realm.json("storageset", "list")) == ["default", "small"]
    assert "server-0,server-1,server-2" in realm.cli("storageset", "show", "small")
    assert "2+1" in realm.cli("storageset", "list")

    for verb in ("resume", "replace", "delete"):
        assert "no target 99" in realm.refuses("target", verb, "99", "--force")
    assert "volumes" in realm.refuses("storageset", "delete", "default")
    assert "StorageSet" in realm.refuses("node", "delete", "server-0")
    for noun, name in (("storageset", "small"), ("node", "extra")):
        realm.cli(noun, "delete", name)
        assert name in realm.refuses(noun, "show", name)
        assert name in realm.refuses(noun, "delete", name)


def test_status_nodes_and_storagesets(make_realm, workspace):
    realm = make_realm()
    check_status_follows_the_servers(realm)
    check_nodes_and_storagesets(realm, workspace)


def check_tenants_and_volumes(realm):
    realm.cli("tenant", "create", "acme")
    assert "exists" in realm.refuses("tenant", "create", "acme")
    assert "cannot name" in realm.refuses("tenant", "create", "Acme Inc")
    assert names(realm.json("tenant", "list")) == ["acme", "demo"]
    assert realm.json("volume", "list", "acme") == []

    said = realm.cli("volume", "create", "acme/models", "--storageset", "default", "--quota", "10G",
                     "--cipher", "aes-256-gcm")
    key = key_file(realm, "acme/models")
    assert str(key) in said and "lost" in said
    assert key.stat().st_mode & 0o777 == 0o600
    volume = realm.json("volume", "show", "acme/models")
    assert (volume["quota_bytes"], volume["cipher"]) == (10 << 30, "aes-256-gcm")
    assert volume["key_reference"] == f"file:{key.name}"
    assert realm.json("tenant", "show", "acme").items() >= {"name": "acme", "volumes": 1}.items()
    assert names(realm.json("volume", "list")) == ["acme/models", "demo/data"]
    realm.cli("volume", "set", "acme/models", "--quota", "100M")
    assert "100.0M" in realm.cli("volume", "show", "acme/models")
    realm.cli("volume", "set", "acme/models", "--quota", "none")
    assert realm.json("volume", "show", "acme/models")["quota_bytes"] is None

    mount = realm.mount(volume="acme/models")
    assert mount.path.stat().st_uid == os.geteuid()
    (mount.path / "weights").write_text("precious")
    assert "is mounted" in realm.refuses("volume", "delete", "acme/models", "--force")
    assert mount.unmount() == 0
    assert "--force" in realm.refuses("volume", "delete", "acme/models")
    assert "volumes" in realm.refuses("tenant", "delete", "acme")
    assert str(key) in realm.cli("volume", "delete", "acme/models", "--force")
    assert key.exists()

    realm.cli("volume", "create", "acme/models", "--storageset", "default")
    assert key_file(realm, "acme/models") != key
    realm.cli("volume", "delete", "acme/models")
    realm.cli("tenant", "delete", "acme")
    assert "acme" in realm.refuses("tenant", "show", "acme")
    assert "acme" not in realm.cli("tenant", "list")


def check_settings_of_tenants_and_volumes(realm):
    def shown(noun, name, *keys):
        row = realm.json(noun, "show", name)
        return [row[key] for key in keys]

    quotas = ("quota_bytes", "quota_inodes")
    realm.cli("tenant", "create", "acme", "--quota", "1T", "--quota-inodes", "1000")
    realm.cli("tenant", "set", "acme", "--quota", "2T")
    assert shown("tenant", "acme", *quotas) == [2 << 40, 1000]
    realm.cli("tenant", "set", "acme", "--quota-inodes", "none")
    assert shown("tenant", "acme", *quotas) == [2 << 40, None]
    assert "nobody" in realm.refuses("tenant", "set", "nobody", "--quota", "1G")
    write_synced(realm.mnt / "file", os.urandom(MIB))
    wait_until(lambda: shown("tenant", "demo", "used_bytes", "inodes") == [MIB, 2])
    assert [line.split() for line in realm.cli("tenant", "list").splitlines()[1:]] == [
        ["acme", "0", "0", "2.0T", "0", "-"], ["demo", "1", "1.0M", "-", "2", "-"]]

    settings = (*quotas, "protect", "audit_opens")
    realm.cli("volume", "create", "acme/v", "--storageset", "default", "--quota", "1G",
              "--quota-inodes", "50", "--protect", "on")
    realm.cli("volume", "set", "acme/v", "--audit-opens", "on")
    assert shown("volume", "acme/v", *settings) == [1 << 30, 50, True, True]
    assert "--protect off" in realm.refuses("volume", "delete", "acme/v", "--force")
    realm.cli("volume", "set", "acme/v", "--protect", "off", "--quota-inodes", "none")
    assert shown("volume", "acme/v", *settings) == [1 << 30, None, False, True]

    # A name is one step of a path, whatever it holds.
    for name in ("acme/volumes/v", "acme?force=true", "..", "acme%2f", "\udcff"):
        realm.refuses("tenant", "delete", name)
    realm.cli("volume", "delete", "acme/v")


def test_tenants_volumes_and_their_settings(realm):
    check_tenants_and_volumes(realm)
    check_settings_of_tenants_and_volumes(realm)


def check_credentials_are_listed_renewed_and_revoked(realm, workspace):
    host = workspace / "host.pem"
    make = ("volume", "credential", "demo/data", "--out")
    realm.cli(*make, host, "--label", "rack 7", "--read-only", "--root-squash", "--expires", "900")
    realm.cli(*make, workspace / "other.pem")
    assert "seconds" in realm.refuses(*make, workspace / "brief.pem", "--expires", "1")
    first, second = realm.json("credential", "list", "demo/data")
    assert first.items() >= {"label": "rack 7", "read_only": True, "root_squash": True,
                             "life_sec": 900}.items()
    assert not second["read_only"] and not second["root_squash"]
    assert realm.json("credential", "show", "demo/data", str(first["id"])) == first
    assert "rack 7" in realm.cli("credential", "list", "demo/data")

    link = workspace / "link.pem"
    link.symlink_to(host)
    host.chmod(0o640)
    node = realm.servers[0].home / "credential"
    for file, arguments in ((host, [link]), (realm.directory / "credential", []), (node, [node])):
        old, mode = file.read_text(), file.stat().st_mode
        assert "good until" in realm.cli("credential", "renew", *arguments)
        assert file.read_text() != old and file.stat().st_mode == mode
    assert link.is_symlink()

    realm.cli("credential", "revoke", "demo/data", str(first["id"]))
    old = host.read_text()
    assert "revoked" in realm.refuses("credential", "renew", host)
    assert host.read_text() == old
    realm.cli("credential", "delete", "demo/data", str(second["id"]))
    assert "credential list" in realm.refuses("credential", "delete", "demo/data", "1")
    assert realm.json("credential", "list", "demo/data") == []


def check_keys_of_new_volumes(realm, workspace):
    def create(volume, storageset="default"):
        return "volume", "create", volume, "--storageset", storageset

    keys = set(realm.directory.glob("keys/*"))
    assert "exists" in realm.refuses(*create("demo/data"))
    assert "nobody" in realm.refuses(*create("nobody/data"))
    assert "nowhere" in realm.refuses(*create("demo/new", "nowhere"))
    assert "NOT encrypted" in realm.cli(*create("demo/plain"), "--cipher", "none")

    own = workspace / "own key"
    assert "does not exist" in realm.refuses(*create("demo/own"), "--key-file", own)
    own.write_text("password\n")
    assert "not a key file" in realm.refuses(*create("demo/own"), "--key-file", own)
    own.write_text(os.urandom(32).hex() + "\n")
    realm.cli(*create("demo/own"), "--key-file", own)
    assert "already uses" in realm.refuses(*create("demo/again"), "--key-file", own)
    assert key_file(realm, "demo/own") == own and own.exists()
    assert set(realm.directory.glob("keys/*")) == keys
    for volume in ("demo/own", "demo/plain"):
        write_synced(realm.mount(volume=volume).path / "file", b"works")


def check_mount_detaches_and_umount_ends_it(realm, workspace):
    path = workspace / "my mount"
    path.mkdir()
    (realm.mnt / "inner").mkdir()
    (realm.mnt / "inner/file").write_text("shared")
    said = succeeded(bulkhead("mount", "demo/data", "my mount", "--read-only", "--subdirectory",
                              "inner", "--config", f"{realm.directory.name}/config", cwd=workspace))
    assert str(realm.directory / "logs") in said
    assert (path / "file").read_text() == "shared"
    with pytest.raises(OSError) as failure:
        (path / "new").touch()
    assert failure.value.errno == errno.EROFS
    assert "already mounted" in realm.refuses("mount", "demo/data", path)

    succeeded(run("umount", path))
    wait_until(lambda: len(janitor.daemons(workspace)) == len(realm.daemons))
    assert len(realm.json("client", "list")) == 1


def check_commit_on_close(realm):
    mount = realm.mount("--commit-on-close")
    (mount.path / "file").write_text("closed")
    mount.kill()
    crashed, = [row for row in realm.json("client", "list") if row["pid"] == mount.pid]
    realm.cli("client", "evict", "demo/data", crashed["id"])
    realm.cli("mount", "demo/data", mount.path)  # in place of the dead mount
    assert (mount.path / "file").read_text() == "closed"


def check_neither_the_mds_nor_a_first_mount_chooses_the_key(realm, workspace):
    path = workspace / "mount"
    path.mkdir()
    realm.cli("volume", "create", "demo/new", "--storageset", "default")
    assert str(key_file(realm)) in realm.refuses("mount", "demo/new", path, "--key-file",
                                                 key_file(realm))
    write_synced(realm.mount(volume="demo/new").path / "file", b"under its own key")

    edit_config(realm.config, allow_unencrypted="No")
    assert "allow_unencrypted = yes" in realm.refuses("mount", "demo/plain", path)


def check_mount_refuses_unknown_volumes_and_wrong_keys(realm, workspace):
    path = workspace / "refused"
    path.mkdir()
    write_synced(realm.mnt / "file", b"data")
    assert "demo/nothing" in realm.refuses("mount", "demo/nothing", path)
    assert "not a directory" in realm.refuses("mount", "demo/data", realm.config)
    assert "absent" in realm.refuses("mount", "demo/data", path, "--subdirectory", "absent")

    key = key_file(realm)
    moved = key.rename(workspace / "moved.key")
    assert f"{key} does not exist" in realm.refuses("mount", "demo/data", path)
    key.write_text(os.urandom(32).hex())
    assert str(key) in realm.refuses("mount", "demo/data", path)
    assert not is_mounted(path)
    assert (realm.mount("--key-file", moved).path / "file").read_bytes() == b"data"


def test_keys_of_volumes_and_mounts(realm, workspace):
    check_keys_of_new_volumes(realm, workspace)
    check_neither_the_mds_nor_a_first_mount_chooses_the_key(realm, workspace)
    check_mount_refuses_unknown_volumes_and_wrong_keys(realm, workspace)


def check_no_fuse_device(realm, workspace):
    def without_fuse(*arguments):
        # In a chroot, / may be no mount point; elsewhere, /dev may be none.
        script = """set -e
            mount --make-private /dev 2>&1 || mount --make-rprivate /
            mount -t tmpfs none /dev
            mknod /dev/null c 1 3; mknod /dev/random c 1 8; mknod /dev/urandom c 1 9
            exec "$@"
        """
        return refused(run("unshare", "--mount", "--propagation", "unchanged", "sh", "-c", script,
                           "sh", BIN / "bulkhead", "--config", realm.config, *arguments))

    (workspace / "mount").mkdir()
    assert "/dev/fuse" in without_fuse("mount", "demo/data", workspace / "mount")
    assert "/dev/fuse" in without_fuse("local", "up", workspace / "new")
    assert not (workspace / "new").exists()


def check_client_list_shows_locks_and_evict_frees_them(realm):
    other = realm.mount()
    write_synced(realm.mnt / "file", b"x")
    holder = os.open(other.path / "file", os.O_RDWR)
    try:
        fcntl.lockf(holder, fcntl.LOCK_EX, 10, 5)
        with open(realm.mnt / "file", "r+b") as rival:
            with pytest.raises(BlockingIOError):
                fcntl.lockf(rival, fcntl.LOCK_EX | fcntl.LOCK_NB)
            clients = {row["pid"]: row for row in realm.json("client", "list", "demo/data")}
            assert set(clients) == {realm.client.pid, other.pid}
            client = clients[other.pid]
            assert client["mount_point"] == str(other.path) and client["request_count"] > 0
            assert client["locks"] == [{"inode": os.fstat(rival.fileno()).st_ino, "kind": "record",
                                        "type": "write", "start": 5, "last": 14,
                                        "pid": os.getpid()}]
            assert "record  write" in realm.cli("client", "list")

            assert "12345" in realm.refuses("client", "evict", "demo/data", "12345")
            assert "demo/nothing" in realm.refuses("client", "list", "demo/nothing")
            realm.cli("client", "evict", "demo/data", client["id"])
            fcntl.lockf(rival, fcntl.LOCK_EX | fcntl.LOCK_NB)
    finally:
        other.kill()
        with pytest.raises(OSError):
            os.close(holder)


def test_mounts_and_clients(realm, workspace):
    check_mount_detaches_and_umount_ends_it(realm, workspace)
    check_no_fuse_device(realm, workspace)
    check_client_list_shows_locks_and_evict_frees_them(realm)
    check_commit_on_close(realm)


def check_a_volume_credential_reaches_only_its_volume(realm, workspace):
    realm.cli("volume", "create", "demo/other", "--storageset", "default")
    realm.cli("volume", "credential", "demo/data", "--out", workspace / "mounter.pem")
    config = workspace / "host.config"
    edit = {"credential": "mounter.pem", "key_directory": realm.directory / "keys"}
    config.write_text(realm.config.read_text())
    edit_config(config, **edit)

    mount = realm.mount(config=config)
    (mount.path / "file").write_text("allowed")
    assert (realm.mnt / "file").read_text() == "allowed"
    victim = realm.json("client", "list")[0]["id"]
    (workspace / "mount").mkdir()
    for command in (("mount", "demo/other", workspace / "mount"), ("status",), ("volume", "list"),
                    ("tenant", "create", "mine"), ("client", "evict", "demo/data", victim)):
        assert "credential" in realm.refuses("--config", config, *command)

    realm.down()
    assert mount.wait() == 0


def check_another_realms_credential_is_refused(realm, workspace):
    address = read_config(realm.config)["mds"]
    succeeded(bulkhead("realm", "init", workspace / "other", "--listen", address))
    assert "realm" in realm.refuses("--config", workspace / "other/config", "status")


def check_config_files_as_other_editors_save_them(realm):
    realm.down()
    for path in (realm.config, realm.mds.config, *(server.config for server in realm.servers)):
        lines = [f"  {key.upper()}\t=   {value}  # edited\r\n\r\n"
                 for key, value in read_config(path).items()]
        path.write_text("; saved elsewhere\r\n" + "".join(lines).rstrip(), encoding="utf-8-sig")
    realm.up()
    write_synced(realm.mnt / "file", b"works")
    assert realm.json("status")["protected"]


def test_credentials_and_configs(realm, workspace):
    check_credentials_are_listed_renewed_and_revoked(realm, workspace)
    check_another_realms_credential_is_refused(realm, workspace)
    check_a_volume_credential_reaches_only_its_volume(realm, workspace)
    check_config_files_as_other_editors_save_them(realm)


def test_a_realm_built_by_hand(workspace):
    def cli(*arguments):
        return bulkhead("--config", workspace / "realm/config", *arguments)

    def start(name, program, config):
        children.append(Child(workspace / f"{name}.log", BIN / program, "--config", config))
        return children[-1]

    children = []
    address = free_address()
    succeeded(cli("realm", "init", workspace / "realm", "--listen", address))
    mds = start("mds", "bulkhead-mds", workspace / "realm/mds-0/config")
    mds.wait_until(lambda: cli("status").returncode == 0)
    nodes = ["a", "b", "c"]
    for node in nodes:
        home = workspace / node
        for drive in ("drive0", "drive1"):
            (home / drive).mkdir(parents=True)
        succeeded(cli("node", "add", node, "--out", home / "credential"))
        (home / "config").write_text(f"listen = {free_address()}\nmds = {address}\n"
                                     "credential = credential\ntarget = drive0\ntarget = drive1\n")
        start(node, "bulkhead-server", home / "config").wait_until(
            lambda: json.loads(cli("node", "show", node, "--json").stdout)["targets_up"] == 2)
    succeeded(cli("storageset", "create", "fast", "--ec", "2+1", *nodes))
    succeeded(cli("tenant", "create", "acme"))
    succeeded(cli("volume", "create", "acme/models", "--storageset", "fast"))

    data = os.urandom(64 * MIB)
    mount = Mount(workspace / "realm/config", "acme/models", workspace / "mnt")
    (mount.path / "weights").write_bytes(data)
    fsync_path(mount.path)
    assert mount.unmount() == 0
    for node in nodes:
        assert all(list(drive.rglob("*.pack")) for drive in (workspace / node).glob("drive*"))

    children[1].kill()  # with both of its targets
    mount = Mount(workspace / "realm/config", "acme/models", workspace / "mnt")
    assert (mount.path / "weights").read_bytes() == data
    assert mount.unmount() == 0
    for child in (*children[2:], mds):
        child.stop()
        assert child.wait() == 0
