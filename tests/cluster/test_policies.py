"""The janitor: snapshot schedules, abandoned volumes, and jobs that were cut short."""

import calendar
import time

import control
from harness import wait_until, write_synced
from rest import Rest

CLONE_BEGIN, DELETE_BEGIN = 40, 43


def create(realm, name, *options):
    realm.cli("volume", "create", f"demo/{name}", "--storageset", "default", *options)


def volumes(realm):
    return {volume["name"].split("/")[1]: volume
            for volume in Rest.of(realm).all("/v1/volumes", "volumes")}


def scheduled(realm):
    snapshots = Rest.of(realm).all("/v1/tenants/demo/volumes/data/snapshots", "snapshots")
    return [snapshot["name"].split("@")[1] for snapshot in snapshots if snapshot["scheduled"]]


def taken_sec(name):
    return calendar.timegm(time.strptime(name[-16:], "%Y%m%dt%H%M%Sz"))


def begin_only(realm, verb, name, more=None):
    """Takes the first step of a job, as a gateway that then dies."""
    admin = control.message({1: verb, 2: name, 3: b"demo", **(more or {})})
    with control.connect_as_mds(realm) as connection:
        connection.sendall(control.frame(control.message({1: 1, 2: admin})))
        assert name in control.read_frame(connection)


def test_the_janitor(make_realm):
    realm = make_realm("--servers", "2", "--ec", "1+1",
                       mds={"lease_ms": 2000, "client_timeout_ms": 2000})
    write_synced(realm.mnt / "file", b"kept")
    realm.cli("snapshot", "create", "demo/data@by-hand")
    reclaimed = "--abandoned-after", "1s", "--reclaim-after", "1s"
    create(realm, "reported", "--abandoned-after", "1s")
    create(realm, "doomed", *reclaimed, "--snapshot-schedule", "1s:1")
    create(realm, "protected", *reclaimed, "--protect", "on")
    create(realm, "saved")
    realm.cli("snapshot", "create", "demo/saved@by-hand")
    realm.cli("volume", "set", "demo/saved", *reclaimed)
    create(realm, "half-deleted")
    began_sec = int(time.time())
    realm.cli("volume", "set", "demo/data", *reclaimed, "--snapshot-schedule", "1s:2,100y:1")
    lasting, = wait_until(lambda: [name for name in scheduled(realm) if "-100y-" in name])
    assert began_sec <= taken_sec(lasting) <= time.time()
    assert (realm.mnt / ".snapshots" / lasting / "file").read_bytes() == b"kept"

    begin_only(realm, DELETE_BEGIN, b"half-deleted")
    begin_only(realm, CLONE_BEGIN, b"half-made", {36: b"data", 37: b"by-hand"})
    begin_only(realm, CLONE_BEGIN, b"never-made", {36: b"data", 37: b"missing"})
    realm.mds.kill()
    realm.up()
    restarted_sec = time.time()
    left = dict.fromkeys(("data", "half-made", "protected", "reported", "saved"), "running")
    wait_until(lambda: {name: shown["state"] for name, shown in volumes(realm).items()} == left)
    assert "doomed" not in realm.cli("volume", "list", "--all")

    def has_moved_on():
        names = scheduled(realm)
        names.remove(lasting)
        return len(names) == 2 and all("-1s-" in name and taken_sec(name) > restarted_sec
                                       for name in names)

    wait_until(has_moved_on)
    assert (realm.mnt / ".snapshots/by-hand").exists()
    wait_until(lambda: {name for name, shown in volumes(realm).items() if shown["abandoned"]}
               == {"protected", "reported", "saved"})
    realm.mount(volume="demo/reported")
    wait_until(lambda: not volumes(realm)["reported"]["abandoned"])
    assert set(volumes(realm)) == set(left)
    assert "demo/reported has not been used for 1s" in realm.mds.log.read_text()
    actions = {record["action"] for record in realm.json("audit", "list", "--limit", "1000")
               if record["actor"].get("name") == "janitor"}
    assert actions >= {"snapshot.create", "snapshot.delete", "volume.abandoned", "volume.in_use",
                       "volume.delete"}
