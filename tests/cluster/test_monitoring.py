"""The daemons' metrics, and tools/monitoring, against a real Prometheus."""

import contextlib
import http.client
import json
import os
import re
import socket
from pathlib import Path
from urllib.parse import urlencode

import control
import pytest
from harness import (BIN, MIB, PATIENCE_SEC, SMALL, Child, edit_config, free_address, refused,
                     run, succeeded, wait_until, write_synced)
from scraping import scrape

ROOT = Path(__file__).parents[2]
MONITORING = ROOT / "tools/monitoring"
MANUAL = ROOT / "docs/reference/monitoring.md"
DATA = 'tenant="demo",volume="data"'
METRIC = re.compile(r"\b(?:volume:bulkhead|bulkhead|process)_[\w:]+")


class Prometheus(Child):
    """Scrapes all of a realm, and evaluates the rules, each second."""

    def __init__(self, realm):
        home = realm.directory.with_name("prometheus")
        home.mkdir()
        (home / "config.yml").write_text(json.dumps({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(MONITORING / "rules.yml")],
            "scrape_configs": [{"job_name": "realm", "file_sd_configs": [
                {"files": [str(realm.directory / "metrics.json")]}]}]}))
        self.address = free_address()
        super().__init__(home.with_suffix(".log"), "prometheus", "--config.file",
                         home / "config.yml", "--storage.tsdb.path", home / "data",
                         "--web.listen-address", self.address)
        self.wait_until(lambda: "ready to receive web requests" in self.log.read_text())

    def get(self, path, **fields):
        connection = http.client.HTTPConnection(self.address, timeout=PATIENCE_SEC)
        with contextlib.closing(connection):
            connection.request("GET", f"/api/v1/{path}?{urlencode(fields)}")
            reply = json.load(connection.getresponse())
        assert reply["status"] == "success", (fields, reply)
        return reply["data"]

    def query(self, expression):
        return self.get("query", query=expression)["result"]

    def sum(self, expression):
        return sum(float(series["value"][1]) for series in self.query(expression))

    def rules(self):
        return [rule for group in self.get("rules")["groups"] for rule in group["rules"]]

    def alerts(self, name, label):
        """That label of each alert of the name, pending or firing."""
        return [alert["labels"][label] for alert in self.get("alerts")["alerts"]
                if alert["labels"]["alertname"] == f"Bulkhead{name}"]


@pytest.fixture
def watch():
    """Starts a Prometheus for a realm."""
    with contextlib.ExitStack() as stack:
        def start(realm):
            prometheus = Prometheus(realm)
            stack.callback(prometheus.wait)
            stack.callback(prometheus.kill)
            return prometheus
        yield start


def dashboard_queries():
    """Each with its legend, and with Grafana's variables as they are when all is chosen."""
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    for panel in dashboard["panels"]:
        for target in panel.get("targets", []):
            yield fill_in(target["expr"]), target["legendFormat"]
    for variable in dashboard["templating"]["list"]:
        if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            yield fill_in(found[1]), "{{%s}}" % found[2]


def fill_in(expression):
    return re.sub(r"\$(tenant|volume)", ".+", expression).replace("$__rate_interval", "1m")


def test_promtool_accepts_the_config_and_the_rules_pass_their_tests():
    succeeded(run("promtool", "check", "config", MONITORING / "prometheus.yml"))
    succeeded(run("promtool", "check", "rules", "--lint-fatal", MONITORING / "rules.yml"))
    succeeded(run("promtool", "test", "rules", MONITORING / "rules_test.yml"))
    for alert in re.findall(r"alert: (\w+)", (MONITORING / "rules.yml").read_text()):
        assert alert in (MONITORING / "rules_test.yml").read_text()
        assert f"`{alert.removeprefix('Bulkhead')}`" in MANUAL.read_text()


def test_the_library_needs_no_http_server():
    library = next(BIN.parent.rglob("libbulkhead.so"))
    needs = succeeded(run("readelf", "--dynamic", library))
    assert "libglib" in needs and "microhttpd" not in needs


def set_everything(realm):
    """A setting that is none has no series."""
    realm.cli("storageset", "set", "default", "bandwidth=10G", "iops=1000000",
              "metadata_ops=1000000")
    realm.cli("tenant", "set", "demo", "--quota", "2G", "--quota-inodes", "20000")
    realm.cli("volume", "set", "demo/data", "--quota", "1G", "--quota-inodes", "10000",
              "--weight", "3", "--max-bandwidth", "4G", "--min-bandwidth", "1G",
              "--max-iops", "90000", "--min-iops", "10", "--max-metadata-ops", "80000",
              "--min-metadata-ops", "20")
    realm.cli("tenant", "create", "apart")
    realm.cli("network", "create", "apart", "--subnet", "192.0.2.0/24")


def check_counters(realm, prometheus):
    write_synced(realm.mnt / "file", os.urandom(8 * MIB))
    reader = realm.mount()
    assert len((reader.path / "file").read_bytes()) == 8 * MIB
    for index in range(20):
        (realm.mnt / str(index)).mkdir()
    assert len(os.listdir(reader.path)) == 21
    for expression, value in {
        f'bulkhead_server_bytes_total{{{DATA},op="write"}}': 8 * MIB,
        f'bulkhead_client_bytes_total{{{DATA},op="write"}}': 8 * MIB,
        f"bulkhead_realm_volume_used_bytes{{{DATA}}}": 8 * MIB,
        f"bulkhead_realm_volume_inodes{{{DATA}}}": 22,
        f"bulkhead_realm_volume_clients{{{DATA}}}": 2,
        f"bulkhead_realm_volume_weight{{{DATA}}}": 3,
        f'bulkhead_realm_volume_max_rate{{{DATA},resource="bandwidth"}}': 4096 * MIB,
        'bulkhead_realm_storageset_guaranteed_rate{resource="metadata_ops"}': 20,
        'bulkhead_realm_storageset_state{state="protected"}': 1,
        "bulkhead_realm_node_up": 3,
        "bulkhead_mds_serves_realm": 1,
        "bulkhead_mds_member_up": 9,
        "bulkhead_server_queue_depth": 0,
        'bulkhead_server_errors_total{op="write"}': 0,
        "bulkhead_dropped_series": 0,
    }.items():
        print(expression)
        wait_until(lambda: prometheus.query(expression) and prometheus.sum(expression) == value)
    # A read that goes around a slow node is served twice.
    read = f'bulkhead_server_bytes_total{{{DATA},op="read"}}'
    wait_until(lambda: 8 * MIB <= prometheus.sum(read) <= 16 * MIB)
    # A chunk is one operation, and a request to each of three nodes.
    chunks = prometheus.sum('bulkhead_server_operations_total{op="write"}')
    assert prometheus.sum('bulkhead_server_request_duration_seconds_count{op="write"}') == \
        pytest.approx(3 * chunks)
    wait_until(lambda: prometheus.sum(f"bulkhead_mds_operations_total{{{DATA}}}") >= 20)


def check_pages(realm):
    manual = MANUAL.read_text()
    targets = json.loads((realm.directory / "metrics.json").read_text())
    for address in (address for group in targets for address in group["targets"]):
        text = scrape(address).text
        succeeded(run("promtool", "check", "metrics", input=text))
        for name in re.findall(r"^# TYPE (?:bulkhead_(?:server|mds|realm|client)_)?(\w+)", text,
                               re.M):
            assert f"`{name}`" in manual


def check_queries(prometheus):
    rules = prometheus.rules()
    queries = list(dashboard_queries())
    known = {*prometheus.get("label/__name__/values"), *(rule["name"] for rule in rules)}
    for expression in [rule["query"] for rule in rules] + [query for query, _ in queries]:
        assert set(METRIC.findall(expression)) <= known
    for expression, legend in queries:
        print(expression)
        if expression.endswith("> 0"):  # it shows only trouble
            expression = expression.removesuffix("> 0")
        series = wait_until(lambda: prometheus.query(expression))
        assert set(re.findall(r"{{(\w+)}}", legend)) <= series[0]["metric"].keys()
    wait_until(lambda: all(rule["health"] == "ok" for rule in prometheus.rules()))


def check_faults(realm, prometheus):
    wait_until(lambda: prometheus.alerts("TenantNetworkNotReady", "tenant") == ["apart"])
    wait_until(lambda: not prometheus.alerts("NodeDown", "node"))
    with control.connect(realm.servers[0]) as stranger:
        stranger.sendall(bytes(4096))
        wait_until(lambda: prometheus.sum("bulkhead_server_expelled_connections_total") == 1)

    # The realm's metrics move with the realm.
    primary = realm.primary(None)
    primary.kill()
    realm.servers[2].kill()
    for name, label, value in (("NodeDown", "node", "server-2"),
                               ("StorageSetDegraded", "storageset", "default"),
                               ("MdsDown", "daemon", primary.name),
                               ("MdsCutOff", "member", primary.address),
                               ("MdsShortOfCopies", "severity", "warning")):
        print(name)
        wait_until(lambda: prometheus.alerts(name, label) == [value])
    wait_until(lambda: prometheus.sum(f'bulkhead_realm_up{{daemon!="{primary.name}"}}') == 1)


def test_prometheus_sees_a_workload_and_then_faults(make_realm, watch):
    realm = make_realm(*SMALL, "--mds", "3")
    prometheus = watch(realm)
    set_everything(realm)
    wait_until(lambda: prometheus.sum("up") == 7)
    check_counters(realm, prometheus)
    check_pages(realm)
    # A rate takes two samples that differ.
    write_synced(realm.mnt / "more", os.urandom(MIB))
    check_queries(prometheus)
    check_faults(realm, prometheus)


def check_throttling(realm):
    def seconds(name):
        return sum(server.metrics().sum(f"bulkhead_server_{name}", op="write", volume="data")
                   for server in realm.servers)

    def write_is_held():
        write_synced(realm.mnt / "file", bytes(MIB))
        return seconds("throttled_seconds_total")

    realm.cli("volume", "set", "demo/data", "--max-bandwidth", "1M")
    assert wait_until(write_is_held) <= seconds("request_duration_seconds_sum")


def test_pages_tell_of_caps_a_lost_mds_and_odd_names(small_realm):
    realm = small_realm
    server = realm.servers[0]
    check_throttling(realm)
    audited = realm.cli("audit", "list")
    assert server.metrics().value("bulkhead_server_target_up") == 1
    assert not realm.mds.metrics().select("bulkhead_mds_etcd_up")
    assert realm.cli("audit", "list") == audited

    for daemon, program in ((server, "bulkhead-server"), (realm.mds, "bulkhead-mds")):
        daemon.stop()
        usual = daemon.config.read_text()
        with socket.create_server(("127.0.0.1", 0)) as squatter:
            edit_config(daemon.config, metrics_listen=f"127.0.0.1:{squatter.getsockname()[1]}")
            said = refused(run(BIN / program, "--config", daemon.config))
        assert "metrics_listen" in said and "the port is in use" in said
        daemon.config.write_text(usual)
    wait_until(lambda: realm.servers[1].metrics().value("bulkhead_server_mds_silence_seconds") > 2)

    odd = server.home / 'a"b\\c{=<i>}'
    server.config.write_text(f"{server.config.read_text()}target = {odd}\n")
    realm.up()
    page = server.metrics()
    assert page.value("bulkhead_server_target_up", path=str(odd)) == 1
    assert page.value("bulkhead_server_mds_silence_seconds") < 30
    page = realm.mds.metrics()
    assert page.value("bulkhead_realm_target_info", path=str(odd), state="up") == 1
    succeeded(run("promtool", "check", "metrics", input=page.text))
