"""The install page, word for word, on twelve hosts; then the upgrade page's steps, under load."""

import json

import load
import pages
import pytest
from harness import refused
from hosts import site

MDS = ["mds1", "mds2", "mds3"]
NODES = [f"store{number}" for number in range(1, 7)]
CLIENTS = ["gpu1", "gpu2"]
UPGRADES = "reference/upgrades.md"
MOUNT = "/mnt/models"
ASK_ETCD = """python3 -c '
import ssl, sys, urllib.request
tls = ssl.create_default_context(cafile="/etc/bulkhead/etcd/authority.pem")
tls.load_cert_chain(*sys.argv[1:])
urllib.request.urlopen("https://mds2:7402/version", context=tls)'"""


def ask(lan, command):
    return json.loads(lan["admin"].sh(f"bulkhead {command} --json"))


def pids(host, *programs):
    return {program: host.sh(f"pgrep --exact {program}") for program in programs}


def upgrade(lan, work, heading, names, *programs):
    """The page's steps are for the first of these hosts. The first program names a package."""
    steps = pages.commands(UPGRADES, heading)
    for name in names:
        before = pids(lan[name], *programs)
        lan[name].sh(f"dpkg --install bulkhead-cli_*.deb {programs[0]}_*.deb")
        assert pids(lan[name], *programs) == before
        pages.follow(lan, [[part.replace(names[0], name) for part in step] for step in steps])
        assert not pids(lan[name], *programs).items() & before.items()
        work.assert_going(name)


def check_services(lan):
    """None runs as root, and none has ended but when it was told to."""
    units = {**dict.fromkeys(MDS, ["bulkhead-etcd", "bulkhead-mds"]),
             **dict.fromkeys(NODES, ["bulkhead-server"])}
    for name, own in units.items():
        for unit in own:
            assert lan[name].sh(f"ps -o user= -p $(systemctl show -P MainPID {unit})") == \
                "bulkhead\n"
        assert "Failed with result" not in lan[name].journal()


def check_etcd_is_closed_to_the_realm(host):
    host.sh(f"{ASK_ETCD} /etc/bulkhead/etcd/certificate.pem /etc/bulkhead/etcd/key.pem")
    result = host.run(f"{ASK_ETCD} /etc/bulkhead/credential")
    assert result.returncode and "SSL" in result.stderr


def reinstall_an_mds(lan):
    """As docs/operations.md has it."""
    pages.follow(lan, [
        ("mds3", "systemctl stop bulkhead-mds bulkhead-etcd\n"
                 "rm -r /etc/bulkhead/{mds,etcd} /var/lib/bulkhead"),
        ("admin", "ssh mds2 bulkhead mds invite mds3 | ssh mds3 bulkhead mds join"),
        ("mds*", "systemctl stop bulkhead-etcd\nrm -rf /var/lib/bulkhead/etcd"),
        ("mds*", "systemctl start bulkhead-etcd bulkhead-mds"),
        ("admin", "bulkhead mds rebuild-etcd --members 3"),
        ("admin", "bulkhead mds list --wait"),
    ])


@pytest.mark.timeout(3600)
def test_the_install_page_then_a_rolling_upgrade_under_load(workspace):
    with site(workspace, ["admin", *MDS, *NODES, *CLIENTS]) as lan:
        steps = pages.commands("install.md")
        pages.follow(lan, steps)
        assert sorted(row["address"] for row in ask(lan, "mds list") if row["up"]) == \
            [f"{name}:7400" for name in MDS]
        assert len(ask(lan, "target list")) == 2 * len(NODES)
        check_etcd_is_closed_to_the_realm(lan["mds1"])
        for pattern, script in steps:
            if "realm init" in script or (" join" in script and "acme/" not in script):
                assert lan[pattern].sh(script).startswith("Nothing to do")
        assert "key_directory" in refused(
            lan["mds1"].run("bulkhead volume create acme/other --storageset fast"))

        with load.running({name: lan[name].path(MOUNT) for name in CLIENTS}) as work:
            work.assert_going("before")
            pages.follow(lan, pages.commands(UPGRADES, "^Before"))
            upgrade(lan, work, "^Each MDS", MDS, "bulkhead-mds", "etcd")
            upgrade(lan, work, "^Each node", NODES, "bulkhead-server")
            upgrade(lan, work, "^Each client", CLIENTS, "bulkhead-client")
            check_services(lan)
            reinstall_an_mds(lan)
            work.assert_going("an MDS's host was reinstalled")

        # Everything comes back by itself, the mounts of /etc/fstab too.
        for host in reversed(lan.values()):
            host.power_off()
        for host in lan.values():
            host.boot()
        lan["admin"].sh("bulkhead status --wait\nbulkhead fsck acme/models --deep")
        for name in CLIENTS:
            lan[name].sh(f"mountpoint {MOUNT}")
            work.assert_stored(lan[name].path(MOUNT))
