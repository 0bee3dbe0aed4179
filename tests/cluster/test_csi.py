"""The CSI driver under gRPC's Python library. tests/release repeats some of it under grpcurl."""

import contextlib
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import csi_stories
from csi import Code, Plugin, PythonCaller, capability
from harness import BIN, MIB, refused, run, wait_until, write_synced
from key_providers import MODULE, Kmip, Token


@pytest.fixture
def caller(workspace):
    with contextlib.closing(PythonCaller(workspace)) as made:
        yield made


def test_a_volumes_whole_life(small_realm, caller):
    with Plugin(small_realm, caller) as plugin:
        csi_stories.whole_life(plugin)
        csi_stories.calls_collide(plugin)


def test_wrong_arguments_name_their_cure(workspace):
    for words, cure in (([], "give controller"), (["node", "--endpoint=unix:///x"], "--node-id"),
                        (["controller", "--endpoint=tcp://x"], "unix:///PATH"),
                        (["derive-key", "file:mine.key"], "use the key itself")):
        assert cure in refused(run(BIN / "bulkhead-csi", *words, "--run-directory", workspace,
                                   input=64 * "a"))


@pytest.mark.soak
def test_the_mounter_is_replaced_and_dead_mounts_are_mended(small_realm, caller):
    with Plugin(small_realm, caller, contained=True) as plugin:
        csi_stories.mounter_comes_and_goes(plugin)


@pytest.mark.soak
def test_each_source_of_keys(small_realm, caller, workspace, monkeypatch):
    kmip, token = Kmip(workspace / "kmip"), Token(workspace / "token", monkeypatch)
    (workspace / "more").write_text("\ufeffmemory_limit = 256M\r\n")
    sources = {
        "given": {"key": os.urandom(32).hex()},
        "served": {"kmip_server": kmip.address, "kmip_name": "vault",
                   "kmip_authority": (kmip.home / "ca.pem").read_text(),
                   "kmip_certificate": (kmip.home / "client.pem").read_text(),
                   "kmip_key": (kmip.home / "client.key").read_text()},
        "held": {"pkcs11_token": "safe one", "pkcs11_pin": token.PIN},
        "plain": {}}
    with contextlib.ExitStack() as stack:
        stack.callback(kmip.child.kill)
        plugin = stack.enter_context(Plugin(small_realm, caller, "--pkcs11-module", MODULE,
                                            "--client-config", workspace / "more"))
        kmip.wait()
        for name, source in sources.items():
            secrets = {**plugin.access, **source}
            parameters = {"storageset": "default", "cipher": "aes-256-gcm" if source else "none"}
            for _ in range(2):
                volume = plugin.create(name, secrets=secrets, parameters=parameters)["volumeId"]
            plugin.stage(volume, Code.FAILED_PRECONDITION)
            write_synced(plugin.stage(volume, secrets=secrets) / "file", name.encode())
            plugin.unstage(volume)
            clone = plugin.create(f"{name}-too", secrets=secrets, parameters=parameters,
                                  volume_content_source={"volume": {"volume_id": volume}})
            assert (plugin.stage(clone["volumeId"], secrets=secrets) / "file").read_text() == name
            plugin.unstage(clone["volumeId"])
        assert "its own" in plugin.create("second", Code.INVALID_ARGUMENT,
                                          secrets={**plugin.access, **sources["given"]})

        reference = small_realm.json("volume", "show", "demo/served")["key_reference"]
        with open(small_realm.config, "a") as config:
            config.write(f"kmip = {kmip.file}\n")
        small_realm.cli("key", "delete", reference, "--force")
        assert "destroyed" in plugin.stage("demo/served-too", Code.FAILED_PRECONDITION,
                                           secrets={**plugin.access, **sources["served"]})


@pytest.mark.soak
def test_a_volume_that_the_driver_did_not_make(small_realm, caller):
    write_synced(small_realm.mnt / "tool", b"#!/bin/sh\n")
    (small_realm.mnt / "tool").chmod(0o755)
    with open(small_realm.json("volume", "show", "demo/data")["key_file"]) as file:
        key = file.read()
    with Plugin(small_realm, caller) as plugin:
        token = small_realm.cli("token", "create", "--role", "mount-only", "--volume", "demo/data")
        plugin.secrets = {**plugin.access, "token": token, "key": key}
        wanted = capability("SINGLE_NODE_MULTI_WRITER", "noexec", "root-squash", "commit-on-close")
        plugin.stage("demo/data", volume_capability=wanted)
        pod = plugin.publish("demo/data", "pod", volume_capability=wanted)
        assert (pod / "tool").read_bytes() == b"#!/bin/sh\n"
        for forbidden in lambda: run(pod / "tool"), (pod / "new").touch:
            with pytest.raises(PermissionError):
                forbidden()
        plugin.control("DeleteVolume", Code.PERMISSION_DENIED, volume_id="demo/data")

        small_realm.cli("credential", "revoke", "demo/data", next(
            str(row["id"])
            for row in small_realm.json("credential", "list", "demo/data")
            if row["label"] == "csi-root-squash"))
        wait_until(lambda: plugin.statistics("demo/data", "pod")["volumeCondition"].get("abnormal"))
        plugin.unpublish("demo/data", "pod")
        plugin.unstage("demo/data")


@pytest.mark.soak
def test_a_revoked_mount_stays_abnormal_and_holds_up_no_new_mounter(small_realm, caller):
    with Plugin(small_realm, caller) as plugin:
        for name in "revoked", "sound":
            plugin.stage(plugin.create(name)["volumeId"])
            plugin.publish(f"demo/{name}", name)
        [credential] = small_realm.json("credential", "list", "demo/revoked")
        small_realm.cli("credential", "revoke", "demo/revoked", str(credential["id"]))
        wait_until(lambda: "this mount has ended" in plugin.running["mounter"].log.read_text())
        assert plugin.statistics("demo/revoked", "revoked")["volumeCondition"].get("abnormal")
        with csi_stories.writing(plugin.target("sound") / "log"):
            assert plugin.stop(plugin.start("mounter")) == 0


@pytest.mark.soak
def test_a_stopped_volume_is_not_deleted_with_its_snapshots(small_realm, caller):
    with Plugin(small_realm, caller) as plugin:
        volume = plugin.create("ailing")["volumeId"]
        plugin.control("CreateSnapshot", name="only-copy", source_volume_id=volume)
        family = small_realm.json("volume", "show", volume)["family"]
        store = small_realm.mds.data / f"families/family-{family:016x}/family"
        small_realm.mds.stop()
        aside = store.rename(small_realm.directory / "aside")
        small_realm.up()
        assert "stopped" in plugin.control("DeleteVolume", Code.FAILED_PRECONDITION,
                                           volume_id=volume)
        small_realm.mds.stop()
        aside.rename(store)
        small_realm.up()
        plugin.control("DeleteVolume", volume_id=volume)
        assert len(plugin.control("ListSnapshots")["entries"]) == 1


@pytest.mark.soak
def test_a_scheduled_snapshot_restores_a_deleted_volume(small_realm, caller):
    with Plugin(small_realm, caller) as plugin:
        volume = plugin.create("hourly", parameters={
            "storageset": "default", "snapshot-schedule": "1h:2", "max-iops": "500",
            "mode": "750"})["volumeId"]
        assert small_realm.json("volume", "show", volume)["max_iops"] == 500
        write_synced(plugin.stage(volume) / "file", b"data")
        plugin.unstage(volume)
        entries = wait_until(lambda: plugin.control("ListSnapshots"))["entries"]
        plugin.control("DeleteVolume", volume_id=volume)
        plugin.create("hourly", Code.ALREADY_EXISTS)
        restored = plugin.create("again", volume_content_source={
            "snapshot": {"snapshot_id": entries[0]["snapshot"]["snapshotId"]}})["volumeId"]
        assert plugin.stage(restored).stat().st_mode & 0o777 == 0o750


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_every_call_is_repeated_after_a_kill_at_any_moment(small_realm, caller):
    seed = random.randrange(1 << 32)
    print("seed", seed)
    dice = random.Random(seed)
    with Plugin(small_realm, caller) as plugin, ThreadPoolExecutor() as pool:
        attempt, cut_short = plugin.attempt, []

        def interrupt(method, request):
            mode = "node" if method.startswith("Node/") else "controller"
            first = pool.submit(attempt, method, request)
            time.sleep(dice.uniform(0, 0.4) * dice.random() ** 2)
            plugin.kill(mode)
            cut_short.append(first.result()[0] == Code.UNAVAILABLE)
            plugin.start(mode)
            # The realm or the mounter may still be at work on the first.
            return wait_until(lambda: (answer := attempt(method, request))[0] not in
                              (Code.ABORTED, Code.UNAVAILABLE) and answer)

        plugin.attempt = interrupt
        for _ in range(6):
            volume = plugin.create("source")["volumeId"]
            plugin.stage(volume)
            write_synced(plugin.publish(volume, "pod") / "file", b"data")
            snapshot = plugin.control("CreateSnapshot", name="moment", source_volume_id=volume)
            clone = plugin.create("copy", size=96 * MIB,
                                  volume_content_source={"volume": {"volume_id": volume}})
            assert (plugin.stage(clone["volumeId"]) / "file").read_bytes() == b"data"
            plugin.unpublish(volume, "pod")
            for each in volume, clone["volumeId"]:
                plugin.unstage(each)
                plugin.control("DeleteVolume", volume_id=each)
            plugin.control("DeleteSnapshot", snapshot_id=snapshot["snapshot"]["snapshotId"])
            assert len(small_realm.json("volume", "list", "--all")) == 1
            assert not plugin.kept_files() and not csi_stories.clients_of(plugin)
        print(sum(cut_short), "of", len(cut_short), "calls were cut short")
        assert any(cut_short)
