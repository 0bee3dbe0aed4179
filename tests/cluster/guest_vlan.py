"""Real 802.1Q tags, and RDMA on a tenant's VLAN, in the guest of tests/vm/with-rdma."""

import json
import socket
from pathlib import Path

import pytest

import lan
from harness import MIB, edit_config, refused, run, succeeded, wait_until, write_synced
from test_durability import content
from test_networks import SMALL, dial, places

OWN_ADDRESS = "10.9.2.1"


@pytest.fixture
def host():
    """The near end of its wire is the daemons' trunk, and has a Soft-RoCE device.

    Name it before make_realm: the kernel cannot delete the wire while a daemon has that device.
    """
    succeeded(run("modprobe", "-a", "8021q", "veth"))
    with lan.hosts(1) as (made,):
        lan.ip(f"link set {made.port} mtu 9000")
        made.ip("link set eth0 mtu 9000")
        lan.ip(f"address add {OWN_ADDRESS}/24 dev {made.port}")
        succeeded(run("rdma", "link", "add", "rxe2", "type", "rxe", "netdev", made.port))
        yield made


def vlans():
    return {link["linkinfo"]["info_data"]["id"]: link["ifname"]
            for link in json.loads(lan.ip("-json -details link show type vlan")) if link}


def join(host, vlan, address):
    host.ip(f"link add link eth0 name tag{vlan} up type vlan id {vlan}")
    host.ip(f"address add {address}/24 dev tag{vlan}")


@pytest.mark.soak
def test_tenants_on_vlans(host, make_realm):
    trunk = {"network_parent": host.port}
    realm = make_realm(*SMALL, mds=trunk, server={**trunk, "rdma_listen": f"{OWN_ADDRESS}:0"})
    lan.ip(f"link add link {host.port} name by-hand up type vlan id 102")
    config = lan.onboard(realm, "red", "--vlan", "101", "--subnet", "10.1.0.0/24")
    realm.cli("network", "create", "demo", "--vlan", "102", "--subnet", "10.2.0.0/24")
    mds, *nodes = places(realm, "red")
    other_mds = places(realm, "demo")[0]
    assert set(vlans()) == {101, 102} and vlans()[102] == "by-hand"
    assert lan.addresses(vlans()[101]) == set(dict([mds, *nodes]))
    assert Path(f"/proc/sys/net/ipv6/conf/{vlans()[101]}/accept_ra").read_text() == "0\n"

    # From the other VLAN, red's credential fails, and so does an address of red's.
    join(host, 102, "10.2.0.1")
    edit_config(config, mds="%s:%d" % other_mds)
    assert "network" in refused(run(*lan.mount_command(config, host.enter)[1]))
    host.ip("address add 10.1.0.2/24 dev tag102")
    link = json.loads(lan.ip(f"-json link show {host.port}"))[0]["address"]
    for address in mds, nodes[0]:
        host.ip(f"neighbour add {address[0]} lladdr {link} dev tag102")
        with pytest.raises(TimeoutError):
            host.call(socket.create_connection, address, 2, ("10.1.0.2", 0))
    host.ip("address delete 10.1.0.2/24 dev tag102")

    join(host, 101, "10.1.0.1")
    dial(host, nodes[0], "10.1.0.1").close()
    edit_config(config, mds="%s:%d" % mds, transport="tcp")
    data = content("red", MIB)
    with lan.mounted(config, host.enter) as path:
        write_synced(path / "file", data)

    # Soft-RoCE stays in the first namespace. With this transport, a client has no other way.
    wait_until(lambda: not any(each["trouble"] for each in lan.await_ready(realm, "red")["hosts"]))
    edit_config(config, transport="rdma")
    with lan.mounted(config) as path:
        assert (path / "file").read_bytes() == data

    for tenant in "red", "demo":
        realm.cli("network", "delete", tenant)
    wait_until(lambda: vlans() == {102: "by-hand"} and not lan.addresses("by-hand"))
