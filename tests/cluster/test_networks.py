"""Tenants' subnets, untagged, across network namespaces. guest_vlan.py has the tags and RDMA."""

import socket
from pathlib import Path

import pytest

import lan
from harness import (MIB, PATIENCE_SEC, SMALL, edit_config, read_config, refused, run,
                     wait_until, write_synced)
from raw_client import DENIED, NO_TARGET, fetch_capability, read_statuses
from test_durability import content

ON_TRUNK = {"network_parent": "trunk"}


@pytest.fixture
def hosts():
    """Three, of which the first two are on the bridge that the daemons use."""
    lan.assert_own_namespace()
    lan.ip("link add name trunk up type bridge")
    Path("/proc/sys/net/ipv4/conf/trunk/promote_secondaries").write_text("1")
    with lan.hosts(3) as made:
        for host in made[:2]:
            lan.ip(f"link set {host.port} master trunk")
        yield made
    lan.ip("link delete trunk")


def dial(host, address, source):
    return host.call(socket.create_connection, address, PATIENCE_SEC, (source, 0))


def port_of(daemon):
    return int(daemon.address.rsplit(":", 1)[1])


def places(realm, tenant):
    """The address and port of the MDS, and then of each node."""
    named = {host["name"]: host["address"] for host in lan.await_ready(realm, tenant)["hosts"]}
    return [(named[realm.mds.address], port_of(realm.mds)),
            *((named[server.name], port_of(server)) for server in realm.servers)]


def is_served(host, address, source):
    """Whether a node's hello arrives."""
    try:
        with dial(host, address, source) as connection:
            connection.settimeout(1)
            return bool(connection.recv(1))
    except (ConnectionError, TimeoutError):
        return False


def test_a_volume_is_served_on_its_network_only(hosts, make_realm):
    red, blue, outsider = hosts
    realm = make_realm(*SMALL, mds=ON_TRUNK, server=ON_TRUNK)
    wild = realm.servers[0]
    wild.stop()
    edit_config(wild.config, advertise=wild.address, listen=f"0.0.0.0:{port_of(wild)}")
    realm.up()
    config = lan.onboard(realm, "red", "--subnet", "10.1.0.0/24")
    blue_config = lan.onboard(realm, "blue", "--subnet", "10.2.0.0/24",
                              "--server-range", "10.2.0.10-10.2.0.19")
    mds, *nodes = places(realm, "red")
    blue_mds, *blue_nodes = places(realm, "blue")
    red.ip("address add 10.1.0.1/24 dev eth0")
    blue.ip("address add 10.2.0.1/24 dev eth0")
    data = content("red", 2 * MIB)
    with lan.mounted(config, red.enter) as path:
        write_synced(path / "file", data)
    with lan.mounted(blue_config, blue.enter) as path:
        write_synced(path / "file", b"blue")

    # The MDS refuses red's own credential wherever either end is outside red's subnet.
    blue.ip("route add 10.1.0.0/24 dev eth0")
    red.ip("route add 10.2.0.0/24 dev eth0")
    own = read_config(config)["mds"]
    other = read_config(blue_config)["mds"]
    for enter, address in ((blue.enter, other), (blue.enter, own), (red.enter, other),
                           ((), realm.mds.address)):
        edit_config(config, mds=address)
        assert "network" in refused(run(*lan.mount_command(config, enter)[1]))
    edit_config(config, mds=own)

    # So does each node, for red's own capability.
    capability = fetch_capability(dial(red, mds, "10.1.0.1"), config.with_suffix(".pem"),
                                  config.stem)
    for server, node, blue_node in zip(realm.servers, nodes, blue_nodes):
        assert read_statuses(dial(red, node, "10.1.0.1"), *capability) == [NO_TARGET]
        assert read_statuses(dial(blue, node, "10.2.0.1"), *capability) == [DENIED]
        assert read_statuses(dial(blue, blue_node, "10.2.0.1"), *capability) == [DENIED]
        assert read_statuses(dial(red, blue_node, "10.1.0.1"), *capability) == [DENIED]
        base = socket.create_connection(("127.0.0.1", port_of(server)))
        assert read_statuses(base, *capability) == [DENIED]

    # An address of red's is no use on another device, even with a route that leads back there.
    outsider.ip("address add 10.1.0.2/24 dev eth0")
    lan.ip(f"route add 10.1.0.2/32 dev {outsider.port}")
    with pytest.raises(ConnectionRefusedError):
        dial(outsider, mds, "10.1.0.2")
    for node in nodes[:2]:
        assert is_served(red, node, "10.1.0.1")
        assert not is_served(outsider, node, "10.1.0.2")

    # Addresses outlast a crash, come back after a stop or a deletion, and go with the network.
    lan.ip("address add 10.3.0.1/24 dev trunk")
    everything = lan.addresses("trunk")
    realm.servers[1].kill()
    realm.servers[2].stop()
    wait_until(lambda: lan.addresses("trunk") == everything - {nodes[2][0], blue_nodes[2][0]})
    realm.mds.kill()
    realm.up()
    lan.ip(f"address delete {nodes[0][0]}/24 dev trunk")
    wait_until(lambda: lan.addresses("trunk") == everything)
    assert places(realm, "red") == [mds, *nodes]
    with lan.mounted(config, red.enter) as path:
        assert (path / "file").read_bytes() == data
    realm.servers[1].kill()
    realm.cli("network", "delete", "red")
    realm.up()
    wait_until(lambda: lan.addresses("trunk") == {"10.3.0.1", *dict([blue_mds, *blue_nodes])})
    assert [network["tenant"] for network in realm.json("network", "list")] == ["blue"]
    assert (realm.mount(volume="red/data").path / "file").read_bytes() == data


def test_a_host_says_why_it_cannot_serve(hosts, make_realm):
    realm = make_realm(*SMALL)
    for server, parent in zip(realm.servers, ("trunk", "absent")):
        server.stop()
        edit_config(server.config, network_parent=parent)
    realm.up()
    lan.ip(f"address add 10.1.0.7/16 dev {hosts[2].port}")
    realm.cli("network", "create", "demo", "--subnet", "10.1.0.0/24")
    causes = "overlaps 10.1.0.7/16", "no device absent", "set network_parent"
    wait_until(lambda: all(map(realm.cli("network", "show", "demo").count, causes)))
    assert not realm.json("network", "show", "demo")["ready"]
    for server, cause in zip(realm.servers, causes):
        assert server.log.read_text().count(cause) == 1
    create = "network", "create", "demo", "--subnet", "10.2.0.0/24"
    assert "another network" in realm.refuses(*create)
    assert "1 to 4094" in realm.refuses(*create, "--vlan", "0")

    lan.ip(f"address delete 10.1.0.7/16 dev {hosts[2].port}")
    wait_until(lambda: len(lan.addresses("trunk")) == 1)


@pytest.mark.soak
def test_referrals_and_failover_stay_on_an_ipv6_network(hosts, make_realm):
    realm = make_realm("--servers", "2", "--ec", "1+1", "--mds", "3", mds=ON_TRUNK, server=ON_TRUNK)
    config = lan.onboard(realm, "red", "--subnet", "fd00:1::/64")
    hosts[0].ip("address add fd00:1::1/64 dev eth0 nodad")
    wait_until(lambda: len(realm.json("network", "show", "red")["mds"]) == 3)
    named = {host["name"]: host["address"] for host in lan.await_ready(realm, "red")["hosts"]}
    wait_until(realm.in_sync)
    primary = realm.primary("red/data")
    backup = next(mds for mds in realm.all_mds if mds.name != primary.name)
    edit_config(config, mds=f"[{named[backup.address]}]:{port_of(backup)}")
    with lan.mounted(config, hosts[0].enter) as path:
        write_synced(path / "before", b"1")
        primary.kill()
        write_synced(path / "after", b"2")
        assert (path / "before").read_bytes() == b"1"
