"""Every route of proto/openapi.json, with every kind of caller."""

import base64
import contextlib
import dataclasses
import functools
import json
import re
from pathlib import Path

from harness import read_config
from rest import Rest

OPENAPI = Path(__file__).parents[2] / "proto/openapi.json"
OPERATIONS = [(method.upper(), path, operation)
              for path, methods in json.loads(OPENAPI.read_text())["paths"].items()
              for method, operation in methods.items()]
PLAIN = {"storageset": "default", "cipher": "none", "protect": True}
VOLUME = "/v1/tenants/{tenant}/volumes/{volume}"
EVERY_ROLE = "realm_admin operator tenant_admin mount_only auditor billing"

# Who may do what, as docs/reference/security.md puts it. The first that matches holds.
RULES = [
    ("GET /v1/openapi.json|POST /v1/(login|password|recovery-codes|enrol.*)", "anyone"),
    ("GET /v1/(whoami|audit/key)|POST /v1/logout", EVERY_ROLE),
    ("POST /v1/nodes/{node}/join", "join"),
    ("POST /v1/renew", "certificate"),
    (".*/upkeep", "realm_admin"),
    ("GET (/v1/(status|nodes|targets|storagesets|mds).*|V/placement)",
     "realm_admin operator auditor"),
    (r"\w+ /v1/(nodes|targets|storagesets|mds|scrub).*", "realm_admin operator"),
    ("GET V(/snapshots.*)?", EVERY_ROLE),
    ("GET V/map", "realm_admin operator tenant_admin mount_only auditor"),
    ("GET /v1/(volumes|tenants(/{tenant}(/volumes)?)?)",
     "realm_admin operator tenant_admin auditor billing"),
    ("GET /v1/(networks|tenants/{tenant}/network)", "realm_admin operator tenant_admin auditor"),
    (r"\w+ /v1/tenants(/{tenant}(/network)?)?", "realm_admin"),
    ("POST V/credentials", "realm_admin tenant_admin mount_only"),
    (r"\w+ V/key.*", "realm_admin tenant_admin"),
    ("GET V/du", "realm_admin tenant_admin mount_only auditor"),
    ("GET /v1/activity.*", "realm_admin operator tenant_admin auditor"),
    ("GET /v1/usage.*", "realm_admin operator tenant_admin billing"),
    ("GET .*", "realm_admin tenant_admin auditor"),
    (r"\w+ (V.*|/v1/(tenants/{tenant}/volumes|users.*|tokens.*|erasures.*))",
     "realm_admin tenant_admin"),
    (".*", "realm_admin"),
]
# With a token only; a mount's certificate can just look and renew itself.
NOT_FOR_MOUNTS = ("POST V/credentials", "POST /v1/logout")
# These name no tenant, and show a confined caller its own part.
SELF_CONFINED = ("/v1/(whoami|logout|tenants|volumes|networks"
                 "|(users|tokens|erasures|audit|activity|usage).*)")


def name_of(method, path):
    return f"{method} {path.replace(VOLUME, 'V')}"


@functools.cache
def roles_for(method, path):
    return next(roles for pattern, roles in RULES
                if re.fullmatch(pattern, name_of(method, path))).split()


@dataclasses.dataclass
class Caller:
    rest: Rest
    roles: str
    tenant: str = ""
    volume: str = ""

    def __post_init__(self):
        self.connection = self.rest.connect()

    def may(self, method, path):
        allowed = set(roles_for(method, path)) & set(self.roles.split())
        if allowed & {"join", "certificate"}:
            return True
        if not allowed:
            return False
        if self.volume and self.rest.credential and name_of(method, path) in NOT_FOR_MOUNTS:
            return False
        if "{tenant}" not in path:
            return not self.tenant or bool(re.fullmatch(SELF_CONFINED, path))
        return self.tenant in ("", "target") and self.volume in ("", "data")

    def send(self, method, path, body, **names):
        path = re.sub(r"\{(\w+)\}", lambda match: names.get(match[1], "999"), path)
        return self.rest.request(method, path, body, connection=self.connection)


def conforms(value, schema):
    if value is None:
        return schema.get("nullable", False)
    if schema["type"] == "object":
        known = schema["properties"]
        return (isinstance(value, dict) and set(schema.get("required", [])) <= set(value)
                and all(key in known and conforms(item, known[key]) for key, item in value.items()))
    if schema["type"] == "array":
        return isinstance(value, list) and all(conforms(item, schema["items"]) for item in value)
    kind = {"string": str, "integer": int, "boolean": bool}[schema["type"]]
    return type(value) is kind and value in schema.get("enum", [value])


def test_the_file_gives_each_route_the_roles_of_the_rules_and_a_valid_example():
    assert len({operation["operationId"] for _, _, operation in OPERATIONS}) == len(OPERATIONS)
    wrong = {name_of(method, path): operation["x-roles"] for method, path, operation in OPERATIONS
             if sorted(operation["x-roles"]) != sorted(roles_for(method, path))}
    assert not wrong
    for method, path, operation in OPERATIONS:
        if body := operation.get("requestBody"):
            content = body["content"]["application/json"]
            assert conforms(content["example"], content["schema"]), (method, path)


def make_callers(realm, admin, workspace):
    def token(role, **bounds):
        secret = admin.post("/v1/tokens", role=role.replace("_", "-"), **bounds)["secret"]
        return Caller(admin.with_token(secret), role, **bounds)

    def certificate(name, pem, *standing):
        (workspace / name).write_text(pem)
        return Caller(admin.with_credential(workspace / name), *standing)

    callers = [token(role) for role in ("realm_admin", "operator", "auditor", "billing")]
    for tenant, volume in [("target", "data"), ("target", "sibling"), ("rival", "data")]:
        pem = admin.put(f"/v1/tenants/{tenant}/volumes/{volume}", **PLAIN)["pem"]
        callers += [certificate(tenant + volume, pem, "mount_only certificate", tenant, volume),
                    token("mount_only", tenant=tenant, volume=volume)]
    callers += [token(role, tenant=tenant) for tenant in ("target", "rival")
                for role in ("tenant_admin", "auditor", "billing")]

    admin.post("/v1/tenants/target/volumes/data/snapshots", name="999")
    invitation = admin.post("/v1/nodes/joiner/token")["token"].removeprefix("bulkhead-join-")
    joiner = re.search(b"-----BEGIN.*-----\n", base64.urlsafe_b64decode(invitation + "=="), re.S)
    own = realm.mds.home / read_config(realm.mds.config)["credential"]
    return [*callers, Caller(admin, "realm_admin certificate"),
            certificate("join", joiner[0].decode(), "join"),
            certificate("node", admin.post("/v1/nodes", name="spare")["pem"], "certificate"),
            Caller(admin.with_credential(own), "")]


def try_route(callers, strangers, method, path, operation):
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
    example = body.get("example")
    if path.endswith("/network") and example:  # it would touch the host's interfaces
        example = example | {"subnet": "none"}
    names = {"tenant": "target", "volume": "data"}
    if path.endswith("/join"):
        names["node"] = "joiner"
    for stranger in strangers:
        response = stranger.send(method, path, example, **names)
        assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer"), path
    for caller in callers:
        response = caller.send(method, path, example, **names)
        where = (method, path, caller.roles, caller.tenant, caller.volume, response.data)
        # The rival's audit log quotes its own attempts, but it never names the sibling.
        foreign = rb"sibling" if "/audit/" in path else rb"sibling|\btarget\b"
        assert caller.tenant != "rival" or not re.search(foreign, response.data), where
        if not caller.may(method, path):
            assert response.status == 403, where
            if caller.tenant == "rival" and "{tenant}" in path:
                absent = caller.send(method, path, example, tenant="nobody", volume="nothing")
                assert (absent.status, absent.data) == (403, response.data), where
        elif response.status >= 400:
            assert response.status in (400, 404, 409), where
        elif schema := operation["responses"][str(response.status)]["content"].get(
                "application/json", {}).get("schema"):
            assert conforms(response.json, schema), where


def test_each_route_admits_just_its_roles_and_no_other_tenant(make_realm, workspace):
    realm = make_realm("--servers", "2", "--ec", "1+1")
    admin = Rest.of(realm)
    assert admin.with_token(None).request("GET", "/v1/openapi.json").data == OPENAPI.read_bytes(), \
        "run `cmake --build build --target openapi`"
    callers = make_callers(realm, admin, workspace)
    secret = callers[0].rest.token
    altered = secret[:-2] + ("a" if secret[-2] != "a" else "b") + secret[-1]
    strangers = [Caller(admin.with_token(token), "") for token in (None, altered)]
    with contextlib.ExitStack() as stack:
        for caller in callers + strangers:
            stack.callback(caller.connection.close)
        for method, path, operation in OPERATIONS:
            if roles_for(method, path) != ["anyone"]:
                try_route(callers, strangers, method, path, operation)

    by_role = {(caller.roles, caller.tenant): caller.rest for caller in callers}
    tenant_admin = by_role["tenant_admin", "target"]
    new = "/v1/tenants/target/volumes/new"
    assert tenant_admin.request("PUT", new, PLAIN | {"network": {"subnet": "none"}}).status == 403
    assert tenant_admin.request("PUT", new, PLAIN).status == 201
    assert {volume["tenant"] for volume in tenant_admin.all("/v1/volumes", "volumes", limit=1)
            } == {"target"}
    assert [bool(by_role[role, ""].get("/v1/tenants/demo/volumes/data")["key_reference"])
            for role in ("auditor", "operator", "billing")] == [True, False, False]
