"""Users, logins and tokens, through REST and the CLI. Unit tests have the timed rules."""

import base64
import json
import os
import pty
import re
import subprocess
import time

import pytest

from harness import BIN, bulkhead, refused, run, succeeded, wait_until
from rest import Refused, Rest

PASSWORD = "caf\u00e9 au lait, no sugar"
NEW_PASSWORD = "a different long phrase"


class Authenticator:
    """Gives the present step's code and then the next's, so nobody waits for the clock."""

    def __init__(self, secret):
        self.secret, self.step = secret, 0

    def code(self):
        self.step = max(self.step + 1, int(time.time()) // 30)
        return succeeded(
            run("oathtool", "--totp", "--base32", f"--now=@{self.step * 30}", self.secret)).strip()


def status_of(function, *arguments, **fields):
    with pytest.raises(Refused) as caught:
        function(*arguments, **fields)
    return caught.value.status


def works(api, token):
    status = api.with_token(token).request("GET", "/v1/whoami").status
    assert status in (200, 401)
    return status == 200


def enrol(stranger, invited):
    shown = {"user": invited["name"], "invitation": invited["invitation"]}
    phone = Authenticator(stranger.post("/v1/enrol/start", **shown)["totp_secret"])
    assert status_of(stranger.post, "/v1/enrol", **shown, password="short", code="123456") == 400
    reply = stranger.post("/v1/enrol", **shown, password=PASSWORD, code=phone.code())
    assert status_of(stranger.post, "/v1/enrol/start", **shown) == 401
    return phone, reply["recovery_codes"]


def check_tokens(admin):
    """Returns the secrets that it has seen."""
    made = admin.post("/v1/tokens", role="tenant-admin", tenant="demo", label="portal")
    brief = admin.post("/v1/tokens", role="billing", life_sec=3)
    secret = made["secret"]
    portal = admin.with_token(secret)
    assert admin.get(f"/v1/tokens/{made['id']}") == {
        key: value for key, value in made.items() if key != "secret"}
    assert portal.get("/v1/whoami")["expires"] == made["expires"]
    for altered in secret[:-1], secret + "0", secret[:-1] + "01"[secret[-1] == "0"], made["id"]:
        assert not works(admin, altered)

    child = portal.post("/v1/tokens", role="mount-only", volume="data")
    assert (child["tenant"], child["expires"]) == ("demo", made["expires"])
    assert status_of(portal.post, "/v1/tokens", role="operator") == 403
    assert status_of(portal.post, "/v1/tokens", role="billing", life_sec=31 * 86400) == 403
    assert status_of(portal.delete, f"/v1/tokens/{brief['id']}") == 404
    assert status_of(portal.post, "/v1/logout") == 400
    assert [token["id"] for token in portal.all("/v1/tokens", "tokens", limit=1)] == sorted(
        [made["id"], child["id"]])
    assert works(admin, child["secret"])
    admin.delete(f"/v1/tokens/{made['id']}")
    assert not works(admin, secret) and not works(admin, child["secret"])

    repeats = [admin.request("POST", "/v1/tokens", {"role": "auditor"}, {"Idempotency-Key": "k"})
               for _ in range(2)]
    assert [response.status for response in repeats] == [201, 409]
    wait_until(lambda: not works(admin, brief["secret"]))
    assert len(admin.get("/v1/tokens")["tokens"]) == 1
    return [secret, child["secret"]]


def check_throttle(stranger):
    guess = {"user": "typed-in-the-wrong-box", "password": PASSWORD, "code": "123456"}
    responses = [stranger.request("POST", "/v1/login", guess, {"Idempotency-Key": "same"})
                 for _ in range(6)]
    assert [response.status for response in responses] == [401] * 5 + [429]
    assert 0 < int(responses[-1].headers["Retry-After"]) <= 120
    return responses[0]


def test_rest(make_realm):
    realm = make_realm("--servers", "2", "--ec", "1+1")
    admin = Rest.of(realm)
    stranger = admin.with_token(None)
    secrets = check_tokens(admin)
    unknown = check_throttle(stranger)

    invited = admin.post("/v1/users", name="ada", role="tenant-admin", tenant="demo")
    assert not invited["enrolled"] and not works(admin, invited["invitation"])
    phone, spares = enrol(stranger, invited)
    proof = {"user": "ada@demo", "password": PASSWORD, "code": phone.code()}
    wrong = stranger.request("POST", "/v1/login", {**proof, "password": NEW_PASSWORD})
    assert (wrong.status, wrong.data) == (unknown.status, unknown.data)
    first = stranger.post("/v1/login", **proof)["secret"]
    assert status_of(stranger.post, "/v1/login", **proof) == 401
    assert admin.with_token(first).get("/v1/whoami")["name"] == "user:ada@demo"

    proof.update(password=PASSWORD.replace("\u00e9", "e\u0301"), code=spares[0].upper())
    second = stranger.post("/v1/login", **proof)
    assert second["user"]["recovery_codes_left"] == 9
    admin.with_token(first).post("/v1/logout")
    assert not works(admin, first) and works(admin, second["secret"])

    log = json.dumps(admin.get("/v1/audit/records", limit=1000))
    for expected in ("user.create", "user.enrol", "logout", "token.revoke", "no such user",
                     "the password is wrong", "the code is wrong or used", "recovery-code"):
        assert expected in log
    realm.mds.stop()
    stored = b"".join(path.read_bytes() for path in realm.mds.home.rglob("*") if path.is_file())
    assert b"ada@demo" in stored and base64.b32decode(phone.secret) not in stored
    for secret in (*secrets, first, second["secret"], invited["invitation"], PASSWORD, spares[1],
                   spares[1].replace("-", ""), phone.secret, "typed-in-the-wrong-box"):
        assert secret not in log and secret.encode() not in stored


@pytest.mark.soak
def test_failover(make_realm):
    realm = make_realm("--servers", "2", "--ec", "1+1", "--mds", "3")
    primary = realm.primary(None)
    admin = next(api for api in (Rest.of(realm, i) for i in range(3))
                 if api.address != primary.address)
    stranger = admin.with_token(None)
    kept, revoked = (admin.post("/v1/tokens", role="operator") for _ in range(2))
    phone, _ = enrol(stranger, admin.post("/v1/users", name="ada", role="realm-admin"))
    proof = {"user": "ada", "password": PASSWORD, "code": phone.code()}
    login = stranger.post("/v1/login", **proof)
    admin.delete(f"/v1/tokens/{revoked['id']}")

    primary.kill()
    wait_until(lambda: admin.request("GET", "/v1/users").status == 200)
    assert works(admin, kept["secret"]) and works(admin, login["secret"])
    assert not works(admin, revoked["secret"])
    assert status_of(stranger.post, "/v1/login", **proof) == 401


def enrol_by_pipe(config, user, invitation):
    with subprocess.Popen([BIN / "bulkhead", "--config", config, "user", "enrol", user], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        print(invitation.strip(), PASSWORD, sep="\n", file=process.stdin, flush=True)
        _, secret, uri = (process.stdout.readline().strip() for _ in range(3))
        assert uri.startswith("otpauth://totp/") and secret in uri
        phone = Authenticator(secret)
        output, _ = process.communicate(phone.code())
    assert process.returncode == 0
    return phone, output.splitlines()[1:]


def at_terminal(arguments, answers):
    """Types each answer after a prompt, and returns all that the terminal showed."""
    ours, theirs = pty.openpty()
    with subprocess.Popen([BIN / "bulkhead", *arguments], stdin=theirs, stdout=theirs,
                          stderr=theirs, start_new_session=True) as process:
        os.close(theirs)
        shown = b""
        for count, answer in enumerate(answers):
            while shown.count(b": ") <= count:
                shown += os.read(ours, 1024)
            os.write(ours, answer.encode() + b"\n")
    os.close(ours)
    assert process.returncode == 0, shown
    return shown.decode()


def test_command_line(make_realm, workspace):
    realm = make_realm("--servers", "2", "--ec", "1+1")
    api = Rest.of(realm)
    config, token_file = workspace / "config", workspace / "private/token"
    (workspace / "authority.pem").write_text(api.authority)
    (workspace / "password").write_text(NEW_PASSWORD + "\n")
    config.write_text(
        f"mds = {api.address}\nauthority = authority.pem\ntoken_file = {token_file}\n")

    def own(*arguments, lines=()):
        return bulkhead("--config", config, *arguments, input="\n".join(lines))

    assert "token_file" in realm.refuses("login", "ada@demo")
    assert "login" in refused(own("whoami"))
    invitation = realm.cli("user", "create", "ada@demo", "--role", "tenant-admin")
    phone, spares = enrol_by_pipe(config, "ada@demo", invitation)
    assert "code is missing" in refused(own("login", "ada@demo", lines=[PASSWORD]))
    shown = at_terminal(["--config", config, "user", "password", "ada@demo"],
                        [PASSWORD, NEW_PASSWORD, NEW_PASSWORD, spares[0]])
    assert PASSWORD not in shown and NEW_PASSWORD not in shown
    assert "wrong" in refused(own("login", "ada@demo", lines=[PASSWORD, spares[1]]))
    succeeded(own("login", "ada@demo", "--password-file", workspace / "password",
                  lines=[phone.code()]))
    assert token_file.stat().st_mode & 0o777 == 0o600
    assert json.loads(succeeded(own("whoami", "--json")))["name"] == "user:ada@demo"
    assert "ada@demo" in succeeded(own("user", "list"))

    secret = succeeded(own("token", "create", "--role", "mount-only", "--volume", "demo/data",
                           "--label", "gpu-7", "--expires", "7200")).strip()
    assert re.search("mount-only +demo +data .* gpu-7", realm.cli("token", "list"))
    other = realm.json("token", "create", "--role", "auditor")
    assert realm.json("token", "show", other["id"])["role"] == "auditor"
    realm.cli("token", "revoke", other["id"])
    assert "no token" in realm.refuses("token", "delete", other["id"])

    login = token_file.read_text().strip()
    succeeded(own("logout"))
    assert not token_file.exists() and not works(api, login) and works(api, secret)
    token_file.write_text(secret)
    assert "other than a login" in refused(own("login", "ada@demo"))
    assert "no login" in refused(own("logout"))

    fresh = succeeded(own("user", "recovery-codes", "ada@demo", lines=[NEW_PASSWORD, spares[1]]))
    assert len(set(fresh.splitlines()[1:]) - set(spares)) == 10
    assert realm.cli("user", "reset", "ada@demo") != invitation
    assert not realm.json("user", "show", "ada@demo")["enrolled"]
    realm.cli("user", "delete", "ada@demo")
    assert realm.json("user", "list") == [] and not works(api, secret)
