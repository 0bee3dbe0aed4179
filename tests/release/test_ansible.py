"""The role of tools/ansible, run by ansible-playbook over ssh against hosts with a real systemd."""

import json
import os
import re
import subprocess

import debian_root
import hosts
import pytest
from harness import run, succeeded, wait_until

ANSIBLE = debian_root.TOP / "tools/ansible"
PLAY_SEC = 1500
TOKEN = "bulkhead-join-"
ODD_PATH = "/mnt/a b;$(touch x)'"
WRITER = """
import itertools, os, pathlib, time
with open("/mnt/data/log", "wb", buffering=0) as log:
    for count in itertools.takewhile(lambda _: not os.path.exists("/run/stop"), itertools.count()):
        log.write(b"%08d" % count)
        os.fsync(log.fileno())
        time.sleep(0.2)
assert pathlib.Path("/mnt/data/log").read_bytes() == b"".join(b"%08d" % n for n in range(count + 1))
pathlib.Path("/run/intact").touch()
"""


class Controller:
    """Change `groups`, `variables` and `of_host`, then play."""

    def __init__(self, lan, directory, **groups):
        self.lan, self.directory, self.groups = lan, directory, groups
        self.of_host = {name: {} for name in lan}
        self.variables = {"bulkhead_debs": str(debian_root.debs()), "bulkhead_apt_update": False,
                          "ansible_python_interpreter": "/usr/bin/python3", "ansible_user": "root",
                          "ansible_ssh_common_args": f"-F {lan.ssh_config}"}
        self.output = ""

    def run(self, *options, playbook="site.yml"):
        inventory = self.directory / "inventory.json"
        children = {f"bulkhead_{group}": {"hosts": {name: self.of_host[name] for name in names}}
                    for group, names in self.groups.items()}
        inventory.write_text(json.dumps({"all": {"vars": self.variables, "children": children}}))
        result = run(*self.lan.enter, "ansible-playbook", "-i", inventory, playbook, *options,
                     cwd=ANSIBLE, stdin=subprocess.DEVNULL, timeout=PLAY_SEC,
                     env={**os.environ, "LC_ALL": "C.UTF-8", "ANSIBLE_NOCOLOR": "1",
                          "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "0",
                          "ANSIBLE_SSH_CONTROL_PATH_DIR": str(self.directory / "ssh"),
                          "ANSIBLE_HOME": str(self.directory / "ansible")})
        self.output = result.stdout + result.stderr
        return result.returncode

    def play(self, *options, **more):
        """The hosts that changed."""
        assert self.run(*options, **more) == 0, self.tail()
        assert "WARNING" not in self.output.replace("WARNING]: Could not match supplied host", "")
        return set(re.findall(r"^(\S+) +: ok=\d+ +changed=[1-9]", self.output, re.M))

    def refuses(self, cause, *options, **more):
        assert self.run(*options, **more) != 0 and cause in self.output, self.tail()

    def tail(self):
        return "\n".join(line[:1000] for line in self.output.splitlines()[-60:])

    def commands(self):
        """Those that the last play with --diff showed."""
        return re.findall(r"^bulkhead (.*)", self.output, re.M)

    def ask(self, words):
        return json.loads(self.lan["admin"].sh(f"bulkhead {words} --json"))

    def pids(self):
        return {(name, unit): self.lan[name].sh(f"systemctl show -P MainPID bulkhead-{unit}")
                for group, unit in (("mds", "mds"), ("nodes", "server"))
                for name in self.groups[group]}

    def restarted(self, before):
        return {daemon for daemon, pid in self.pids().items() if pid != before[daemon]}

    def key_holders(self, key):
        return {name for name, host in self.lan.items()
                if run("grep", "-rqsF", "--devices=skip", "-f-", host.directory, input=key
                       ).returncode == 0}


def relabel(directory):
    """The same programs in packages of a later version."""
    directory.mkdir()
    for file in hosts.packages():
        name, version, rest = file.name.split("_")
        tree = directory / name
        succeeded(run("dpkg-deb", "--raw-extract", file, tree))
        control = tree / "DEBIAN/control"
        control.write_text(re.sub(rf"(Version: |\(= ){re.escape(version)}", r"\g<0>+1",
                                  control.read_text()))
        succeeded(run("dpkg-deb", "-Znone", "--build", tree,
                      directory / f"{name}_{version}+1_{rest}"))
    return directory


def describe(lan, directory):
    ansible = Controller(lan, directory, mds=["mds1", "mds2", "mds3"], admin=["admin"],
                         nodes=["mds2", "mds3", "store1"], clients=["gpu1", "gpu2"])
    ansible.variables |= {
        "bulkhead_targets": ["/mnt/nvme0/bulkhead"],
        "bulkhead_storagesets": [{"name": "fast", "ec": "2+1", "bandwidth": "1G",
                                  "nodes": "{{ groups.bulkhead_nodes }}"}],
        "bulkhead_tenants": [{"name": "acme", "quota": "1.5G", "default_max_iops": 5000}],
        "bulkhead_volumes": [
            {"name": "acme/data", "storageset": "fast", "quota": "100M", "min_bandwidth": "800M",
             "owner": 1000, "group": 50, "mode": "2775"},
            {"name": "acme/models", "storageset": "fast", "max_iops": "none", "weight": 3}]}
    models = {"volume": "acme/models", "path": ODD_PATH, "read_only": True}
    ansible.of_host |= {
        "gpu1": {"bulkhead_mounts": [{"volume": "acme/data", "path": "/mnt/data"}, models]},
        "gpu2": {"bulkhead_mounts": [dict(models)],
                 "bulkhead_client_config": {"memory_limit": "256M"}},
        "mds3": {"bulkhead_address": lan["mds3"].address},
        "store1": {"bulkhead_rack": "r1"}}
    return ansible


def key_of(ansible, volume):
    return ansible.lan["admin"].path(ansible.ask(f"volume show {volume}")["key_file"]).read_text()


def install(ansible):
    lan = ansible.lan
    assert ansible.play("--check") == set(lan)
    assert not any(host.path("/etc/bulkhead").exists() for host in lan.values())
    assert ansible.play("-vvv", "--diff") == set(lan)
    data, models = (key_of(ansible, f"acme/{name}").strip() for name in ("data", "models"))
    assert not any(secret in ansible.output for secret in (data, models, "PRIVATE KEY", TOKEN))
    assert ansible.key_holders(data) == {"admin", "gpu1"}
    assert ansible.key_holders(models) == {"admin", "gpu1", "gpu2"}

    assert [row["up"] for row in ansible.ask("mds list")] == [True] * 3
    assert ansible.ask("node show store1")["rack"] == "r1"
    assert [(row["quota_bytes"], row["max_iops"], row["weight"])
            for row in ansible.ask("volume list")] == [(100 << 20, 5000, 1), (None, None, 3)]
    assert lan["gpu1"].sh("stat -c '%u %g %a' /mnt/data") == "1000 50 2775\n"
    lan["gpu1"].sh("echo kept >/mnt/data/file; sync /mnt/data")
    assert "Read-only" in lan["gpu2"].run("cd /mnt/a?b*; touch file").stderr
    assert ansible.play() == set()
    assert ansible.play("--check") == set()

    lan["gpu1"].power_off()
    lan["gpu1"].boot()
    wait_until(lambda: lan["gpu1"].run("cat /mnt/data/file").stdout == "kept\n")


def change(ansible):
    data, models = ansible.variables["bulkhead_volumes"]
    data |= {"quota": "200M", "min_bandwidth": "none", "mode": "0770", "owner": 1001}
    models["min_bandwidth"] = "400M"
    ansible.variables["bulkhead_storagesets"][0]["bandwidth"] = "500M"
    ansible.of_host["store1"]["bulkhead_targets"] = ["/mnt/nvme0/bulkhead", "/mnt/nvme1/bulkhead"]
    ansible.of_host["mds2"]["bulkhead_mds_config"] = {"threads": 3}
    pids = ansible.pids()
    for options in ["--check"], []:
        assert ansible.pids() == pids
        assert ansible.play("--diff", *options) == {"admin", "gpu1", "store1", "mds2"}
        assert ansible.commands() == [
            f"volume set acme/data --quota={200 << 20} --min-bandwidth=none",
            f"volume set acme/models --min-bandwidth={400 << 20}",
            f"storageset set fast --bandwidth={500 << 20}"]
    assert ansible.restarted(pids) == {("store1", "server"), ("mds2", "mds")}
    assert ansible.ask("node show store1")["targets_up"] == 2
    assert ansible.lan["gpu1"].sh("stat -c '%u %g %a' /mnt/data") == "1001 50 770\n"


def recover_from_a_typo(ansible):
    ansible.of_host["store1"] |= {"bulkhead_node_config": {"thraeds": 2},
                                  "bulkhead_start_timeout_sec": 6}
    ansible.refuses("bulkhead-server did not start", "--limit=store1")
    del ansible.of_host["store1"]["bulkhead_node_config"]
    del ansible.of_host["store1"]["bulkhead_start_timeout_sec"]
    assert ansible.play("--limit=store1") == {"store1"}
    assert ansible.ask("node show store1")["duty"] == "active"


def keep_a_node_that_is_needed(ansible):
    """A restart that was cut short does not wait for protection, so `node check` must stop it."""
    node = ansible.lan["store1"]
    node.sh("touch /etc/bulkhead/node/restarting")
    pids = ansible.pids()
    ansible.lan["admin"].sh("bulkhead node maintenance mds2 on")
    ansible.refuses("cannot do without this daemon", "--limit=store1")
    assert not ansible.restarted(pids) and ansible.ask("node show store1")["duty"] == "active"
    ansible.lan["admin"].sh("bulkhead node maintenance mds2 off")
    node.sh("rm /etc/bulkhead/node/restarting")


def upgrade(ansible):
    client = ansible.lan["gpu1"]
    ansible.variables["bulkhead_debs"] = str(relabel(ansible.directory / "newer"))
    assert ansible.play() == set()
    client.write("/root/writer.py", WRITER)
    client.sh("systemd-run --unit=writer python3 /root/writer.py")
    pids, daemons = ansible.pids(), client.sh("pgrep -x bulkhead-client").split()
    assert ansible.play(playbook="upgrade.yml") == set(ansible.lan)
    assert ansible.restarted(pids) == set(pids)
    assert not set(daemons) & set(client.sh("pgrep -x bulkhead-client").split())
    client.sh("touch /run/stop; while systemctl -q is-active writer; do sleep 0.2; done")
    client.sh("journalctl -u writer; test -e /run/intact")
    assert {row["state"] for row in ansible.ask("mds list")} == {"active"}
    assert {row["duty"] for row in ansible.ask("node list")} == {"active"}
    assert ansible.play(playbook="upgrade.yml") == set()


def remove(ansible):
    volumes = ansible.variables["bulkhead_volumes"]
    data = volumes[0]
    for mistake, cause in [({"state": "absent"}, "add destroy_data: acme/data"),
                           ({"state": "absent", "destroy_data": True}, "must repeat"),
                           ({"state": "absent", "destroy_data": "acme/data"}, "mounted"),
                           ({"storageset": "slow"}, "cannot become slow"),
                           ({"mode": 0o770}, "put it in quotes"),
                           ({"qouta": "1G"}, "qouta"),
                           ({"name": "acme/$(touch x)"}, "write TENANT/VOLUME")]:
        volumes[0] = data | mistake
        ansible.refuses(cause, "--limit=admin")
    assert ansible.lan["gpu1"].sh("cat /mnt/data/file") == "kept\n"

    keys = [key_of(ansible, volume).strip() for volume in ("acme/data", "acme/models")]
    volumes[0] = data | {"state": "absent", "destroy_data": "acme/data"}
    for name in "gpu1", "gpu2":
        ansible.of_host[name]["bulkhead_mounts"][0]["state"] = "absent"
    assert ansible.play() == {"admin", "gpu1", "gpu2"}
    assert [row["name"] for row in ansible.ask("volume list")] == ["acme/models"]
    assert [row["label"] for row in ansible.ask("credential list acme/models")] == ["gpu1.ro"]
    assert [ansible.key_holders(key) for key in keys] == [{"admin"}, {"admin", "gpu1"}]
    assert "bulkhead" not in ansible.lan["gpu2"].sh("cat /etc/fstab /proc/mounts | cut -d' ' -f3")
    assert ansible.play() == set()


@pytest.mark.timeout(3600)
def test_a_realm_through_its_life(workspace):
    with hosts.site(workspace, ["mds1", "mds2", "mds3", "store1", "admin", "gpu1", "gpu2"]) as lan:
        ansible = describe(lan, workspace)
        for step in (install, upgrade, change, recover_from_a_typo, keep_a_node_that_is_needed,
                     remove):
            step(ansible)


@pytest.mark.timeout(1800)
def test_a_lone_mds_gets_company_and_the_first_is_reinstalled(workspace):
    with hosts.site(workspace, ["mds1", "mds2", "mds3", "admin"]) as lan:
        ansible = Controller(lan, workspace, mds=["mds1"], admin=["mds1"])
        ansible.refuses("neither an MDS nor a storage node")
        ansible.groups["admin"] = ["admin"]
        ansible.variables["bulkhead_tenants"] = [{"name": "acme"}]
        assert ansible.play() == {"mds1", "admin"}
        realm = ansible.ask("status")["realm"]

        ansible.groups["mds"] = ["mds2"]
        ansible.refuses("admin belongs to a realm")
        ansible.groups["mds"] = ["mds1", "mds2", "mds3"]
        assert ansible.play() == set(lan)

        lan["mds1"].sh("systemctl stop bulkhead-mds; rm -r /etc/bulkhead/mds /var/lib/bulkhead/mds")
        assert ansible.play() == {"mds1"}
        assert ansible.ask("status")["realm"] == realm
        assert [row["up"] for row in ansible.ask("mds list")] == [True] * 3
        assert ansible.play() == set()


def test_the_example_inventory():
    succeeded(run("ansible-playbook", "-i", "example/inventory.yml", "--syntax-check", "site.yml",
                  "upgrade.yml", cwd=ANSIBLE, stdin=subprocess.DEVNULL))
