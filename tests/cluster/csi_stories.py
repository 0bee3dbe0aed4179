"""What the CSI driver is put through, whichever program makes the calls."""

import contextlib
import errno
import os
import stat
import threading
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from csi import Code, capability, children, process, tree
from harness import BIN, MIB, is_mounted, run, succeeded, wait_until, write_synced
from syscalls import as_user

CLAIM = "pvc-0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0"
CLASS = {"storageset": "default", "owner": "1000:2000", "mode": "2775",
         "csi.storage.k8s.io/pvc/name": "data"}


@contextlib.contextmanager
def writing(path):
    """Appends and syncs through one descriptor. Gives a function that waits for more of that."""
    written, stop = [], threading.Event()

    def write():
        with open(path, "wb", buffering=0) as file:
            while not stop.wait(0.02):
                record = os.urandom(1000)
                file.write(record)
                os.fsync(file.fileno())
                written.append(record)

    def goes_on():
        count = len(written)
        wait_until(lambda: len(written) > count + 1 or writer.done())
        assert not writer.done(), writer.exception()

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            goes_on()
            yield goes_on
            goes_on()
        finally:
            stop.set()
        writer.result()
    assert path.read_bytes() == b"".join(written)


def describe(plugin):
    assert plugin.call("Identity/GetPluginInfo", {})["name"] == "bulkhead.csi"
    assert plugin.call("Identity/Probe", {}) == {}
    assert plugin.call("Identity/GetPluginCapabilities", {})["capabilities"] == [
        {"service": {"type": "CONTROLLER_SERVICE"}}, {"volumeExpansion": {"type": "ONLINE"}}]
    assert plugin.call("Node/NodeGetInfo", {})["nodeId"] == "gpu-7"
    for method, one in (("Controller/ControllerGetCapabilities", "CLONE_VOLUME"),
                        ("Node/NodeGetCapabilities", "VOLUME_CONDITION")):
        assert {"rpc": {"type": one}} in plugin.call(method, {})["capabilities"]
    plugin.call("Controller/ListVolumes", {}, Code.UNIMPLEMENTED)


def create(plugin):
    for wrong in ({"volume_capabilities": []}, {"parameters": {}}, {"size": -1},
                  {"volume_capabilities": [{**capability(), "mount": None, "block": {}}]},
                  {"volume_capabilities": [capability("SINGLE_NODE_WRITER", "suid")]},
                  {"parameters": {"storageset": "absent"}}, {"parameters": {**CLASS, "mode": "9"}},
                  {"secrets": plugin.access}, {"secrets": {**plugin.access, "key": "short"}},
                  {"secrets": {**plugin.secrets, "key": 64 * "a"}},
                  {"secrets": {**plugin.secrets, "mds": plugin.access["mds"] + "kmip = x"}}):
        plugin.create(CLAIM, Code.INVALID_ARGUMENT, **wrong)
    assert "'größe 100%'" in plugin.create(CLAIM, Code.INVALID_ARGUMENT,
                                           parameters={"größe 100%": "1"})
    plugin.create(CLAIM, Code.UNAUTHENTICATED, secrets={})
    plugin.create(CLAIM, Code.UNAUTHENTICATED, secrets={**plugin.secrets, "token": "guess"})
    plugin.create(CLAIM, Code.RESOURCE_EXHAUSTED, parameters={"a": 70000 * "b"})

    made = plugin.create(CLAIM, parameters=CLASS)
    assert made == {"volumeId": f"demo/{CLAIM}", "capacityBytes": str(64 * MIB)}
    assert plugin.create(CLAIM, parameters=CLASS) == made
    for other in ({"size": 65 * MIB}, {"parameters": {**CLASS, "cipher": "aes-256-gcm"}},
                  {"secrets": {**plugin.access, "master_key": 64 * "a"}}):
        plugin.create(CLAIM, Code.ALREADY_EXISTS, **other)

    def validate(wanted, volume=made["volumeId"], expect=Code.OK):
        return plugin.control("ValidateVolumeCapabilities", expect, volume_id=volume,
                              volume_capabilities=[wanted])
    assert validate(capability())["confirmed"]["volumeCapabilities"] == [
        {"mount": {}, "accessMode": {"mode": "MULTI_NODE_MULTI_WRITER"}}]
    assert validate({**capability(), "mount": {"fs_type": "ext4"}}).keys() == {"message"}
    validate(capability(), "demo/absent", Code.NOT_FOUND)
    validate(capability(), "other/data", Code.PERMISSION_DENIED)
    return made["volumeId"]


def publish(plugin, volume):
    plugin.publish(volume, "one", Code.FAILED_PRECONDITION)
    plugin.stage("demo/absent", Code.NOT_FOUND)
    plugin.stage(volume, Code.INVALID_ARGUMENT, volume_capability=None)
    assert "wrong key" in plugin.stage(volume, Code.FAILED_PRECONDITION,
                                       secrets={**plugin.access, "master_key": 64 * "a"})
    assert not plugin.kept_files()
    for _ in range(2):
        plugin.stage(volume)
        one, two = plugin.publish(volume, "one"), plugin.publish(volume, "two")
        reader = plugin.publish(volume, "reader", readonly=True)
    plugin.stage(volume, Code.ALREADY_EXISTS,
                 volume_capability=capability("MULTI_NODE_READER_ONLY"))
    plugin.publish(volume, "one", Code.ALREADY_EXISTS, readonly=True)
    plugin.publish(volume, "three", Code.FAILED_PRECONDITION, staging_target_path=None)
    plugin.publish(volume, "three", Code.FAILED_PRECONDITION,
                   volume_capability=capability("SINGLE_NODE_SINGLE_WRITER"))

    root = one.stat()
    assert (root.st_uid, root.st_gid, stat.S_IMODE(root.st_mode)) == (1000, 2000, 0o2775)
    with contextlib.chdir(one):
        assert as_user(1000, lambda: write_synced("first", b"from one pod")) is None
    write_synced(two / "second", bytes(MIB))
    assert (reader / "first").read_bytes() == b"from one pod"
    with pytest.raises(OSError) as refusal:
        (reader / "third").touch()
    assert refusal.value.errno == errno.EROFS


def measure_and_expand(plugin, volume):
    def expand(expect=Code.OK, volume=volume, **size):
        return plugin.control("ControllerExpandVolume", expect, volume_id=volume,
                              capacity_range=size)
    for size in 96, 96, 80:
        assert expand(required_bytes=size * MIB) == {"capacityBytes": str(96 * MIB)}
    expand(Code.OUT_OF_RANGE, required_bytes=MIB, limit_bytes=MIB)
    expand(Code.INVALID_ARGUMENT)
    expand(Code.NOT_FOUND, "demo/absent", required_bytes=MIB)
    wait_until(lambda: plugin.statistics(volume, "one")["usage"][0]["total"] == str(96 * MIB))
    report = plugin.statistics(volume, "one")
    size, inodes = report["usage"]
    assert (size["unit"], inodes["unit"], inodes["used"]) == ("BYTES", "INODES", "3")
    assert MIB < int(size["used"]) == 96 * MIB - int(size["available"])
    assert "abnormal" not in report["volumeCondition"]
    plugin.statistics(volume, "three", Code.NOT_FOUND)


def snapshot_and_clone(plugin, volume):
    def take(name, source=volume, expect=Code.OK):
        return plugin.control("CreateSnapshot", expect, name=name, source_volume_id=source)

    def listed(**fields):
        reply = plugin.control("ListSnapshots", **fields)
        return [entry["snapshot"] for entry in reply.get("entries", [])], reply.get("nextToken")

    first = take("monday")["snapshot"]
    assert take("monday")["snapshot"] == first and first["creationTime"] and first["readyToUse"]
    assert (first["snapshotId"], first["sourceVolumeId"]) == (f"{volume}@monday", volume)
    (plugin.target("one") / "first").write_bytes(b"changed since")
    second = take("Ünfit/" + 122 * "x")["snapshot"]
    take("monday", "demo/data", Code.ALREADY_EXISTS)
    take("tuesday", "demo/absent", Code.NOT_FOUND)

    of_snapshot = {"snapshot": {"snapshotId": first["snapshotId"]}}
    clones = []
    for name, source, text in (("restored", of_snapshot, b"from one pod"),
                               (128 * "C", {"volume": {"volumeId": volume}}, b"changed since")):
        clone = plugin.create(name, size=128 * MIB, parameters=CLASS, volume_content_source=source)
        assert (clone["contentSource"], clone["capacityBytes"]) == (source, str(128 * MIB))
        assert plugin.create(name, size=128 * MIB, volume_content_source=source) == clone
        plugin.create(name, Code.ALREADY_EXISTS)
        staged = plugin.stage(clone["volumeId"],
                              volume_capability=capability("MULTI_NODE_READER_ONLY"))
        assert (staged / "first").read_bytes() == text and os.statvfs(staged).f_flag & os.ST_RDONLY
        plugin.unstage(clone["volumeId"])
        clones.append(clone["volumeId"])
    absent = f"{volume}@absent"
    for expect, fields in (
            (Code.NOT_FOUND, {"volume_content_source": {"volume": {"volume_id": "demo/absent"}}}),
            (Code.NOT_FOUND, {"volume_content_source": {"snapshot": {"snapshot_id": absent}}}),
            (Code.OUT_OF_RANGE, {"capacity_range": {"limit_bytes": MIB}}),
            (Code.INVALID_ARGUMENT, {"secrets": {**plugin.access, "key": 64 * "a"}})):
        plugin.create("never", expect, **{"volume_content_source": of_snapshot, **fields})

    assert listed() == listed(source_volume_id=volume) == ([first, second], None)
    assert listed(snapshot_id=second["snapshotId"]) == ([second], None)
    assert listed(snapshot_id="absent") == listed(source_volume_id="demo/absent") == ([], None)
    page, token = listed(max_entries=1)
    assert (page, listed(starting_token=token)) == ([first], ([second], None))
    plugin.control("ListSnapshots", Code.ABORTED, starting_token="forged")
    return clones, [first["snapshotId"], second["snapshotId"]]


def keep_secrets(plugin, volume):
    """While it is staged: where the keys are, and that they are nowhere else."""
    reference = plugin.realm.json("volume", "show", volume)["key_reference"]
    key = succeeded(run(BIN / "bulkhead-csi", "derive-key", reference,
                        input=plugin.secrets["master_key"])).strip()
    kept = [path.read_text() for path in plugin.kept_files()]
    assert key in kept
    assert all(path.stat().st_mode & 0o077 == 0 for path in plugin.kept_files()
               if path.suffix != ".pid")
    public = [log.read_text() for log in plugin.directory.glob("*.log")]
    public += [plugin.realm.mds.log.read_text(), reference]
    for child in plugin.running.values():
        for pid in tree(child.pid):
            with contextlib.suppress(OSError):
                public += [Path(f"/proc/{pid}/{part}").read_text(errors="replace")
                           for part in ("cmdline", "environ")]
    assert any("--key-file" in text for text in public)
    assert not any(key in text for text in public)
    for secret in plugin.secrets["master_key"], plugin.secrets["token"]:
        assert not any(secret.strip() in text for text in public + kept)


def remove(plugin, volume, clones, snapshots):
    plugin.control("DeleteVolume", Code.FAILED_PRECONDITION, volume_id=volume)
    plugin.unstage(volume, Code.FAILED_PRECONDITION)
    for pod in 2 * ("one", "two", "reader"):
        plugin.unpublish(volume, pod)
        assert not plugin.target(pod).exists()
    for _ in range(2):
        plugin.unstage(volume)
        assert not is_mounted(plugin.staging(volume))
        plugin.control("DeleteVolume", volume_id=volume)
    plugin.stage(volume, Code.NOT_FOUND)
    assert len(plugin.control("ListSnapshots")["entries"]) == len(snapshots)
    for snapshot in *snapshots, *snapshots, "absent":
        plugin.control("DeleteSnapshot", snapshot_id=snapshot)
    for clone in *clones, volume, "absent":
        plugin.control("DeleteVolume", volume_id=clone)
    plugin.control("DeleteVolume", Code.INVALID_ARGUMENT)
    assert [row["name"] for row in plugin.realm.json("volume", "list", "--all")] == ["demo/data"]
    assert not plugin.kept_files()


def whole_life(plugin):
    describe(plugin)
    volume = create(plugin)
    publish(plugin, volume)
    measure_and_expand(plugin, volume)
    with writing(plugin.target("one") / "log") as goes_on:
        for mode in "node", "controller":
            plugin.kill(mode)
            goes_on()
            plugin.start(mode)
        plugin.stage(volume)
        plugin.publish(volume, "one")
    made = snapshot_and_clone(plugin, volume)
    keep_secrets(plugin, volume)
    remove(plugin, volume, *made)


def clients_of(plugin):
    mounter = plugin.running["mounter"].pid
    return tree(children(mounter)[0] if plugin.contained else mounter)[1:]


def kill_clients(plugin):
    doomed = [process(pid) for pid in clients_of(plugin)]
    for client in doomed:
        client.freeze()
    for client in doomed:
        with contextlib.suppress(ProcessLookupError):
            client.kill()


def mounter_comes_and_goes(plugin):
    volume = plugin.create("data-set")["volumeId"]
    plugin.stage(volume)
    pod = plugin.publish(volume, "pod")
    key_file, = (path for path in plugin.kept_files() if path.suffix == ".key")
    with writing(pod / "log") as goes_on, ThreadPoolExecutor() as pool:
        # A mounter that cannot take a mount over does not get ready, and harms nothing.
        hidden = key_file.rename(key_file.with_suffix(".hidden"))
        starting = pool.submit(plugin.start, "mounter")
        wait_until(lambda: f"cannot mount {volume}" in plugin.running["mounter"].log.read_text())
        goes_on()
        assert not starting.done()
        hidden.rename(key_file)
        earlier = starting.result()
        goes_on()
        assert plugin.stop(earlier) == 0
    text = (pod / "log").read_bytes()

    def mend_by_stage():
        plugin.stage(volume)
        assert (plugin.staging(volume) / "log").read_bytes() == text

    def mend_by_start():
        plugin.publish(volume, "pod", Code.UNAVAILABLE)
        plugin.start("mounter")
        wait_until(lambda: run("cat", plugin.staging(volume) / "log").returncode == 0)

    for end, mend in ((lambda: kill_clients(plugin), lambda: None),
                      (lambda: kill_clients(plugin), mend_by_stage),
                      (lambda: plugin.kill("mounter"), mend_by_start)):
        end()
        assert plugin.statistics(volume, "pod")["volumeCondition"]["abnormal"]
        mend()
        plugin.publish(volume, "pod")
        assert (pod / "log").read_bytes() == text
        assert "abnormal" not in plugin.statistics(volume, "pod")["volumeCondition"]

    # A client that is only slow is reported, and left alone.
    clients = clients_of(plugin)
    process(clients[-1]).freeze()
    assert "does not answer" in plugin.statistics(volume, "pod")["volumeCondition"]["message"]
    plugin.publish(volume, "pod")
    process(clients[-1]).thaw()
    assert clients_of(plugin) == clients

    (pod / "unsynced").write_bytes(text)
    assert plugin.stop(plugin.running.pop("mounter")) == 0
    plugin.start("mounter")
    plugin.stage(volume)
    assert (plugin.publish(volume, "pod") / "unsynced").read_bytes() == text
    plugin.kill("mounter")
    plugin.unpublish(volume, "pod")
    plugin.unstage(volume)
    assert not is_mounted(plugin.staging(volume)) and not plugin.kept_files()


def calls_collide(plugin):
    """Of two calls on a volume one is refused, and the other is cut short by a kill."""
    volume = plugin.create("contended")["volumeId"]
    expansion = {"volume_id": volume, "capacity_range": {"required_bytes": 96 * MIB},
                 "secrets": plugin.secrets}
    for mode, method, request in (("controller", "Controller/ControllerExpandVolume", expansion),
                                  ("node", "Node/NodeStageVolume", plugin.staging_order(volume))):
        with ThreadPoolExecutor() as pool:
            plugin.realm.mds.freeze()
            try:
                calls = [pool.submit(plugin.attempt, method, request) for _ in range(2)]
                (refused,), (waiting,) = wait(calls, return_when=FIRST_COMPLETED)
                assert refused.result()[0] == Code.ABORTED
                plugin.call("Identity/Probe", {})
                plugin.kill(mode)
            finally:
                plugin.realm.mds.thaw()
            assert waiting.result()[0] == Code.UNAVAILABLE
        plugin.start(mode)
        assert not plugin.kept_files()
        plugin.call(method, request)
    plugin.unstage(volume)
    plugin.control("DeleteVolume", volume_id=volume)
