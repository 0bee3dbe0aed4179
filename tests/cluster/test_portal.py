"""The portal in a real browser. What it changes is checked through the CLI."""

import contextlib
import csv
import os
import re
from pathlib import Path

import pytest
import qrcode
from selenium.webdriver.common.keys import Keys

from browser import Browser
from harness import MIB, Mount, edit_config, wait_until, write_synced
from rest import Rest
from test_access import PASSWORD, Authenticator, enrol, works

SOURCE = Path(__file__).parents[2] / "mds/portal"
AWKWARD = """=1+1 "a" 'b' <img src=x onerror=alert(1)> &amp;"""


@pytest.fixture
def open_portal(workspace, make_realm):
    """It names `make_realm` so that the browser goes before the realm does."""
    with contextlib.ExitStack() as stack:
        yield lambda realm: stack.enter_context(
            contextlib.closing(Browser(Rest.of(realm), workspace / "browser")))


def token_of(page):
    return page.script("return sessionStorage.getItem('bulkhead-token')")


def sign_in(page, user, code):
    page.submit({"User": user, "Password": PASSWORD, "Code": code})


def become(page, admin, **scope):
    """Quicker than a login, which hashes a password twice."""
    page.script("sessionStorage.setItem('bulkhead-token', arguments[0])",
                admin.post("/v1/tokens", **scope)["secret"])
    page.load()
    page.settle()


def check_qr_codes(page):
    """Against another encoder, at both ends of each size."""
    texts = [("otpauth://totp/Bulkhead:ada@acme?" * 7)[:length]
             for length in (54, 78, 79, 106, 107, 134, 135, 154, 155, 192, 193, 230)]
    drawn = page.script(
        "return import('/lib/qr.js').then(qr => arguments[0].map(qr.qrModules))", texts)
    for text, modules in zip(texts, drawn, strict=True):
        code = qrcode.QRCode(error_correction=qrcode.ERROR_CORRECT_L, border=0, mask_pattern=0)
        code.add_data(text, optimize=0)
        assert modules == code.get_matrix(), text


def check_serving(admin):
    stranger = admin.with_token(None)
    files = [path for path in SOURCE.rglob("*.*") if path.suffix != ".cmake"]
    with contextlib.closing(stranger.connect()) as connection:
        for path in files:
            served = stranger.request("GET", f"/{path.relative_to(SOURCE)}", connection=connection)
            assert served.data == path.read_bytes()
    front = stranger.request("HEAD", "/?from=bookmark")
    policy = front.headers["Content-Security-Policy"]
    assert front.status == 200 and "unsafe" not in policy
    assert {"default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'"} <= set(
        policy.split("; "))
    assert stranger.request("POST", "/", {}).headers["Allow"] == "GET, HEAD"
    for path in "/embed.cmake", "/lib", "/lib/../main.js":
        assert stranger.request("GET", path).status == 404
    # What a browser that holds the admin's certificate would send for another site's form.
    assert admin.request("POST", "/v1/tenants", {"name": "x"}, {"Origin": "null"}).status == 401


def check_enrolling(page, realm):
    invitation = realm.json("user", "create", "ada", "--role", "realm-admin")["invitation"]
    page.click("Use an invitation")
    page.submit({"User": "ada", "Invitation": invitation})
    phone = Authenticator(page.until(lambda: page.texts(".secret"))[0].replace(" ", ""))
    page.submit({"New password": PASSWORD, "The password again": "another one",
                 "Code from the authenticator": phone.code()})
    page.sees("differ", ".fault")
    page.submit({"The password again": PASSWORD})
    page.sees("Keep these recovery codes")
    assert len(page.texts(".secret")[0].split()) == 10
    page.click("I have kept them")
    assert realm.json("user", "show", "ada")["enrolled"]

    code = phone.code()
    sign_in(page, "ada", f"{(int(code) + 1) % 10 ** 6:06}")
    page.sees("wrong", ".refusal")
    assert token_of(page) is None
    page.submit({"Code": code})
    page.sees("ada", ".who")
    page.check_quiet(401)


def check_overview(page, realm):
    page.until(lambda: page.texts(".health"))  # what it says depends on how full this disk is
    assert page.column("Nodes", "Name") == [server.name for server in realm.servers]
    assert page.column("Targets", "State") == ["up"] * len(realm.servers)
    assert page.column("StorageSets", "State") == ["protected"]
    assert page.texts("[aria-label='Metadata servers'] strong") == [realm.mds.address]


def check_creating(page, realm):
    page.click("Volumes")
    page.click("New volume")
    page.until(lambda: page.named("label", "StorageSet").get_property("value") == "default")
    page.submit({"Tenant": "acme", "Name": AWKWARD, "Key reference": AWKWARD, "Quota": "ten"})
    page.sees("'ten' is not a size", ".fault")
    page.submit({"Quota": "1.5G"})
    page.sees(f"'{AWKWARD}' cannot name a volume", ".refusal")
    page.submit({"Name": "models"})
    page.sees(AWKWARD, "dd")
    made = realm.json("volume", "show", "acme/models")
    assert (made["quota_bytes"], made["key_reference"]) == (1536 * MIB, AWKWARD)
    page.check_quiet(400)


def check_limits(page, realm):
    page.click("Change limits")
    assert page.named("label", "Quota").get_property("value") == "1536M"
    realm.cli("volume", "set", "acme/models", "--max-iops", "700")  # which saving must not undo
    page.submit({"Quota": "", "Bandwidth cap": "100M", "Weight": "1001"})
    page.sees("1000", ".refusal")
    page.submit({"Weight": "3"})
    page.sees("100 MiB/s", "td")
    volume = realm.json("volume", "show", "acme/models")
    assert [volume[key] for key in ("quota_bytes", "max_bandwidth", "max_iops", "weight")] == [
        None, 100 * MIB, 700, 3]

    page.click("Take snapshot")
    page.submit({"Name": "monday"})
    page.until(lambda: page.column("Snapshots", "Name") == ["monday"])
    assert "acme/models@monday" in realm.cli("snapshot", "list", "acme/models")
    page.check_quiet(400)


def check_activity(page, mount):
    write_synced(mount / "more", os.urandom(MIB))
    page.click("Activity")
    page.until(lambda: "demo" in page.column("Busiest now", "Tenant"))
    page.sees("demo", ".legend")
    assert {"Throughput", "Data operations", "Latency", "Throttling"} <= set(page.texts(".plot h3"))
    page.until(lambda: page.texts(".plot:first-child .line"))
    page.find(".frame").send_keys(Keys.END)
    page.sees("B/s", ".readout")
    page.click("Clients")
    page.until(lambda: any(AWKWARD in cell for cell in page.column("Busiest now", "Client")))
    assert not page.texts("main img")


def numbers_in_log(page):
    return [int(cell.split()[-1]) for cell in page.column("Audit records", "Time (UTC)")]


def check_audit(page, admin):
    for _ in range(30):
        admin.post("/v1/tokens", role="billing", tenant="demo", label=AWKWARD)
    page.click("Audit log")
    first = page.until(lambda: numbers_in_log(page))
    page.click("Older")
    page.sees("Page 2")
    assert first + numbers_in_log(page) == list(range(first[0], 0, -1))[:50]

    page.submit({"Contains": "<IMG"})
    page.sees("Page 1")
    found = page.column("Audit records", "Details")
    page.click("Older")
    page.sees("Page 2")
    found += page.column("Audit records", "Details")
    assert sum(f"label={AWKWARD}" in details for details in found) == 30
    assert not page.texts("main img")
    page.click("Newer")
    page.sees("Page 1")

    page.visit("audit?until=2001-01-01")
    page.sees("No records match")
    page.click("Audit log")
    page.until(lambda: numbers_in_log(page))
    page.choose("Result", "Refused")
    page.until(lambda: set(page.column("Audit records", "Result")) == {"refused"})
    assert "login" in page.column("Audit records", "Action")


def download_usage(page):
    page.click("Download CSV")
    path, = page.until(lambda: [path for path in page.downloads.glob("*.csv")
                                if path.stat().st_size])
    rows = list(csv.DictReader(path.read_text().splitlines()))
    path.unlink()
    return rows


def check_usage(page, admin):
    def written(records):
        return sum(int(record["write_bytes"]) for record in records)

    wait_until(lambda: written(admin.get("/v1/usage")["records"]) >= MIB)
    page.click("Usage")
    rows = page.until(lambda: page.rows("Usage by volume"))
    assert [(row["Volume"], row["Written"]) for row in rows] == [
        ("acme/models", "0 B"), ("demo/data", "1 MiB")]
    assert written(download_usage(page)) == written(admin.get("/v1/usage")["records"])
    page.choose("Tenant", "acme")
    page.until(lambda: page.column("Usage by volume", "Volume") == ["acme/models"])
    assert {row["tenant"] for row in download_usage(page)} == {"acme"}


def check_signing_out(page, admin):
    token = token_of(page)
    assert works(admin, token)
    page.click("Sign out")
    page.sees("You have signed out")
    assert token_of(page) is None and not works(admin, token)
    page.check_quiet()


def check_tenant_admin(page, realm, admin):
    invited = admin.post("/v1/users", name="bo", role="tenant-admin", tenant="acme")
    phone, _ = enrol(admin.with_token(None), invited)
    sign_in(page, "bo@acme", phone.code())
    page.sees("Tenant acme")
    for place in "overview", "activity", "volumes", "usage", "audit":
        page.visit(f"{place}?tenant=demo")
        page.until(lambda: page.driver.title.lower().startswith(place))
        page.settle()
        assert "acme" in page.text() and not re.search("demo|server-0", page.text())
    page.check_quiet()
    page.visit("volume?tenant=demo&volume=data")
    page.sees("only for acme", "[role=alert]")

    page.click("Volumes")
    page.click("New volume")
    page.choose("Cipher", "none")
    page.submit({"StorageSet": "default", "Name": "scratch"})
    page.sees("acme/scratch", "h1")
    assert realm.json("volume", "show", "acme/scratch")["cipher"] == "none"

    page.visit("volume?tenant=acme&volume=models")
    page.sees("acme/models", "h1")
    page.click("Change limits")
    page.submit({"Bandwidth cap": "1G"})
    page.sees("realm admin", ".refusal")
    page.submit({"Bandwidth cap": "50M"})
    page.sees("50 MiB/s", "td")
    assert realm.json("volume", "show", "acme/models")["max_bandwidth"] == 50 * MIB
    page.check_quiet(403)

    realm.cli("user", "reset", "bo@acme")
    page.visit("volumes")
    page.sees("Your session has expired")
    assert token_of(page) is None and "acme" not in page.text()
    page.check_quiet(401)


def test_portal(small_realm, open_portal, workspace):
    realm = small_realm
    admin = Rest.of(realm)
    realm.cli("tenant", "create", "acme")
    check_serving(admin)
    page = open_portal(realm)
    check_enrolling(page, realm)
    check_overview(page, realm)
    check_creating(page, realm)
    check_limits(page, realm)
    check_activity(page, Mount(realm.config, "demo/data", workspace / AWKWARD).path)
    check_audit(page, admin)
    check_usage(page, admin)
    check_signing_out(page, admin)
    check_tenant_admin(page, realm, admin)


@pytest.mark.soak
def test_no_role_is_offered_what_it_may_not_have(small_realm, open_portal):
    admin = Rest.of(small_realm)
    page = open_portal(small_realm)
    for_auditors = ["Overview", "Activity", "Volumes", "Audit log"]
    for scope, menu in [
        ({"role": "operator"}, ["Overview", "Activity", "Volumes", "Usage"]),
        ({"role": "auditor"}, for_auditors),
        ({"role": "auditor", "tenant": "demo"}, for_auditors),
        ({"role": "billing"}, ["Overview", "Volumes", "Usage"]),
        ({"role": "billing", "tenant": "demo"}, ["Overview", "Volumes", "Usage"]),
        ({"role": "mount-only", "tenant": "demo", "volume": "data"}, ["Volume"]),
    ]:
        become(page, admin, **scope)
        assert page.texts("nav a") == menu
        for title in menu:
            page.click(title)
            page.until(lambda: page.driver.title.startswith(title))
            page.settle()
            assert "New volume" not in page.text()
        page.visit("volume?tenant=demo&volume=data")
        page.sees("No snapshots")
        page.settle()
        assert "Change limits" not in page.text()
        page.check_quiet()

    become(page, admin, role="billing", life_sec=15)
    page.click("Usage")  # which does not refresh
    page.sees("Your session has expired")


@pytest.mark.soak
def test_sizes_and_qr_codes_match_other_programs(small_realm, open_portal):
    page = open_portal(small_realm)
    check_qr_codes(page)
    for text in ("4096", "100M", "1.5g", " 7 KiB ", "2Ti", "1.1GB", "3P", "8192b", "0.1T", "1.5",
                 "-1", "1e9", "1,000", "M", "10X", "9000P", "\u0661\u0662"):
        parsed = page.script(
            "return import('/lib/units.js').then(units => units.parseSize(arguments[0]))"
            ".catch(error => error.name)", text)
        if small_realm.run("tenant", "set", "demo", f"--quota={text}").returncode:
            assert parsed == "RangeError", text
        else:
            assert parsed == small_realm.json("tenant", "show", "demo")["quota_bytes"], text


@pytest.mark.soak
def test_a_rebuild_and_an_outage_are_shown(make_realm, open_portal):
    realm = make_realm("--servers", "4", "--ec", "2+1", server={"rebuild_bandwidth": "64K"})
    write_synced(realm.mnt / "large", os.urandom(32 * MIB))
    page = open_portal(realm)
    become(page, Rest.of(realm), role="operator")
    assert page.column("StorageSets", "State") == ["protected"]
    realm.servers[0].kill()
    page.sees("1 node down: server-0")
    assert page.rows("Nodes")[0]["State"] == "down"
    realm.cli("node", "drain", "server-0")
    page.sees("of about", ".rebuild")
    assert page.column("StorageSets", "State") == ["degraded"]
    assert int(page.find(".rebuild [role=meter]").get_attribute("aria-valuenow")) < 100

    for server in realm.servers:
        edit_config(server.config, rebuild_bandwidth="1G")
        if server.running():
            server.kill()
    realm.up()
    page.until(lambda: page.column("StorageSets", "State") == ["protected"]
               and not page.texts(".rebuild"))
    page.check_quiet()

    realm.mds.stop()
    page.sees("does not answer", "[role=alert]")
    assert page.rows("Nodes") and page.texts(".stale")
