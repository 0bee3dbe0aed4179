"""QoS settings through the CLI and REST. tests/unit/mds/test_realm_qos.c has the rules."""

from rest import Rest

MIB = 1 << 20
VOLUMES = "/v1/tenants/demo/volumes"
DATA = f"{VOLUMES}/data"
SET = "/v1/storagesets/default"
DEFAULTS = {"max_bandwidth": None, "min_bandwidth": None, "max_iops": None, "min_iops": None,
            "max_metadata_ops": None, "min_metadata_ops": None, "weight": 1}
GIVEN = {"max_bandwidth": 100 * MIB, "min_bandwidth": 60 * MIB, "max_iops": 900, "min_iops": 80,
         "max_metadata_ops": 700, "min_metadata_ops": 60, "weight": 5}
PLAIN = {"storageset": "default", "cipher": "none"}


def qos_of(volume):
    return {key: volume[key] for key in DEFAULTS}


def refusal(api, method, path, **body):
    response = api.request(method, path, body)
    return f"{response.status} {response.error['message']}"


def labelled(output):
    return {label: text.strip() for label, text in
            (line.split(":", 1) for line in output.splitlines())}


def check_realm_admin(realm, admin):
    assert qos_of(admin.get(DATA)) == DEFAULTS
    assert "no stated iops" in realm.refuses("volume", "set", "demo/data", "--min-iops", "5")
    realm.cli("storageset", "set", "default", "--iops", "1000", "bandwidth=100M",
              "metadata_ops=500")
    realm.cli("volume", "set", "demo/data",
              *(f"--{key.replace('_', '-')}={value}" for key, value in GIVEN.items()))
    assert qos_of(realm.json("volume", "show", "demo/data")) == GIVEN
    assert realm.cli("volume", "list").splitlines()[-1].split() == [
        "demo/data", "5", "60.0M", "100.0M", "80", "900", "60", "700"]
    shown = labelled(realm.cli("storageset", "show", "default"))
    assert (shown["bandwidth"], shown["guaranteed bandwidth"]) == ("100.0M", "60.0M")
    assert (shown["guaranteed iops"], shown["guaranteed metadata ops"]) == ("80", "60")

    assert "only 40M" in realm.refuses("volume", "create", "demo/big", "--storageset", "default",
                                       "--min-bandwidth", "41M")
    assert len(list((realm.directory / "keys").iterdir())) == 1
    assert refusal(admin, "PATCH", SET, iops=None, grace_sec=5).startswith("409 the volumes")
    assert refusal(admin, "PATCH", SET, iops=0).startswith("400 iops of 0")
    assert admin.get(SET)["grace_sec"] == 600
    for key in ("weight", "max_iops"):
        assert refusal(admin, "PATCH", DATA, **{key: 0}).startswith("400")
    assert qos_of(admin.get(DATA)) == GIVEN
    realm.cli("storageset", "create", "other", "--ec", "1+1", "--bandwidth", "2G",
              *admin.get(SET)["nodes"])
    assert admin.get("/v1/storagesets/other")["bandwidth"] == 2048 * MIB


def check_tenant_admin(realm, admin):
    token = admin.post("/v1/tokens", role="tenant-admin", tenant="demo")
    tenant = admin.with_token(token["secret"])
    volume = tenant.patch(DATA, max_bandwidth=70 * MIB, weight=None)
    assert (volume["weight"], volume["allowance"]) == (1, GIVEN)
    assert labelled(realm.cli("volume", "show", "demo/data"))["allowed max bandwidth"] == "100.0M"
    assert refusal(tenant, "PATCH", DATA, max_bandwidth=None).startswith("403 this volume is")
    assert qos_of(tenant.patch(DATA, **GIVEN)) == GIVEN

    realm.cli("tenant", "set", "demo", "--default-max-iops", "300")
    assert tenant.get("/v1/tenants/demo")["default_max_iops"] == 300
    assert refusal(tenant, "PATCH", "/v1/tenants/demo", default_max_iops=None).startswith("403")
    tenant.post(f"{DATA}/snapshots", name="s")
    clones = f"{DATA}/snapshots/s/clones"
    for more in ({"max_iops": None}, {"weight": 2}):
        assert refusal(tenant, "POST", clones, name="new", **more).startswith("403")
        assert refusal(tenant, "POST", VOLUMES, name="new", **PLAIN, **more).startswith("403")
        assert refusal(tenant, "PUT", f"{VOLUMES}/new", **PLAIN, **more).startswith("403")
    assert qos_of(tenant.post(clones, name="clone")) == {
        **DEFAULTS, "max_bandwidth": 100 * MIB, "max_iops": 300, "max_metadata_ops": 700}
    for _ in range(2):
        volume = tenant.put(f"{VOLUMES}/new", **PLAIN, max_metadata_ops=50)["volume"]
        assert qos_of(volume) == {**DEFAULTS, "max_iops": 300, "max_metadata_ops": 50}
    realm.cli("volume", "clone", "demo/data@s", "demo/free", "--max-iops", "none")
    assert admin.get(f"{VOLUMES}/free")["max_iops"] is None


def test_settings_are_kept_guarded_and_audited(small_realm):
    realm, admin = small_realm, Rest.of(small_realm)
    check_realm_admin(realm, admin)
    check_tenant_admin(realm, admin)
    realm.cli("volume", "set", "demo/data", *(f"--{key.replace('_', '-')}=none" for key in GIVEN))
    assert qos_of(admin.get(DATA)) == DEFAULTS
    assert admin.patch(SET, bandwidth=None)["bandwidth"] is None

    log = [" ".join([record["action"], record["result"], *record["details"]])
           for record in admin.all("/v1/audit/records", "records")]
    assert "volume.set done " + " ".join(f"{key}={value}" for key, value in GIVEN.items()) in log
    assert "volume.set refused max_bandwidth=0" in log
    assert "tenant.set done default_max_iops=300" in log
    assert "storageset.set done settings=bandwidth=none" in log
