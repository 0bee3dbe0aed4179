"""The command line itself, and config files. Nothing here needs a running realm."""

import os
import re

import pytest

from harness import BIN, bulkhead, free_address, read_config, refused, run, succeeded


def test_every_command_has_help():
    commands = re.findall(r"^  ([a-z]+(?: [a-z-]+)?)  ", succeeded(bulkhead("--help")), re.M)
    for noun in ("node", "storageset", "tenant", "volume", "snapshot"):
        assert {f"{noun} list", f"{noun} show", f"{noun} delete"} <= set(commands)
    for command in commands:
        words = command.split()
        text = succeeded(bulkhead(*words, "--help"))
        assert text.startswith(f"Usage: bulkhead {command}")
        if words[-1] in ("list", "show", "status", "check", "verify", "fsck", "bench", "doctor"):
            assert "--json" in text
        if words[-1] in ("delete", "revoke", "set", "mount"):
            assert "--json" not in text
    assert "volume create" in succeeded(bulkhead("volume", "--help"))
    assert "tenant create" not in succeeded(bulkhead("help", "volume"))


@pytest.mark.parametrize("program", ["", "-mds", "-server", "-client"])
def test_each_program_has_help_and_version(program):
    assert "--config" in succeeded(run(BIN / f"bulkhead{program}", "--help"))
    assert re.search(r"\d+\.\d+\.\d+", succeeded(run(BIN / f"bulkhead{program}", "--version")))


@pytest.mark.parametrize("line, cause", [
    ("", "name a command"),
    ("frobnicate", "not a command"),
    ("volume", "create, list"),
    ("volume frobnicate", "create, list"),
    ("status --frobnicate", "'--frobnicate' is not an option"),
    ("status -xy", "'-xy' is not an option"),
    ("status --quota 1G", "--quota does not go with"),
    ("status extra", "one argument too many"),
    ("status --config", "needs a value"),
    ("status --config=", "is empty"),
    ("status --timeout 3", "give both"),
    ("status --wait --timeout soon", "whole number"),
    ("tenant create", "argument is missing"),
    ("volume create a/b", "--storageset is missing"),
    ("volume create ab --storageset s", "TENANT/VOLUME"),
    ("volume create a/b/c --storageset s", "TENANT/VOLUME"),
    (f"volume show a/{'b' * 64}", "too long"),
    ("volume create a/b --storageset s --cipher rot13", "not a cipher"),
    ("volume create a/b --storageset s --quota lots", "not a size"),
    ("volume set a/b --quota 1G --quota 2G", "given twice"),
    ("volume set a/b", "nothing to set"),
    ("volume set a/b --protect yes", "on or off"),
    ("volume set a/b --quota-inodes 1K", "whole number"),
    ("tenant set a", "nothing to set"),
    ("credential revoke a/b first", "whole number"),
    ("storageset set s grace=1", "not a setting"),
    ("storageset create s --ec 4-2 a b", "K+M"),
    ("storageset create s --ec 20+10 a b", "20+10"),
    ("client evict a/b first", "whole number"),
    ("realm init dir --listen nowhere", "HOST:PORT"),
    ("realm init --mds a b c", "too many"),
    ("realm init --mds 3", "HOST:PORT"),
    ("realm init --mds a,b", "three or more"),
    ("realm init --mds a,b,A:1", "named twice"),
    ("realm init --mds a,b,$c", "HOST:PORT"),
    ("client invite", "or --admin"),
    ("mount a/b missing", "directory that exists"),
    ("local up dir --servers 5", "needs 6 servers"),
    ("local up dir --servers 0", "whole number"),
    ("local up dir --ec 4+0", "4+0"),
    ("local up dir --cipher rot13", "not a cipher"),
    ("local up dir --transport pigeon", "not a transport"),
    ("local down dir", "check the path"),
    ("local down .", "holds no local realm"),
    ("bench", "argument is missing"),
    ("bench missing", "directory that exists"),
    ("bench /dev/null", "directory that exists"),
    ("bench . --workloads checkpoint,training", "'training' is not a workload: choose from"),
    ("bench . --workloads ,", "not a workload"),
    ("bench . --size lots", "not a size"),
    ("bench . --size 0", "from 4K to 1P"),
    ("bench . --size 1P", "make room"),
    ("bench . --size 1M --block-size 1M", "at least 2048K"),
    ("bench . --block-size 1000", "multiple of 4K"),
    ("bench . --block-size 0", "multiple of 4K"),
    ("bench . --threads 0", "whole number"),
    ("bench . --depth 5000", "whole number"),
    ("bench . --duration 1.5", "whole number"),
    ("bench . --seed -1", "whole number"),
    ("bench . --threads 64 --depth 64", "4G of buffers"),
    ("bench . --key-file key", "is for --library"),
    ("bench / --library ab", "TENANT/VOLUME"),
    ("bench / --library a/b", "config"),
    ("bench / --library a/b --workloads weight-map", "cannot map"),
    ("snapshot create a/b", "a/b@NAME"),
    ("snapshot delete a/b@", "not a snapshot"),
    ("snapshot list a/b@s", "snapshot show"),
    ("snapshot create a/b@s --timeout 0", "from 1 to 3600"),
    ("volume delete a/b@s", "leave out @s"),
    ("volume clone a/b a/c", "snapshot create a/b@NAME"),
    ("volume clone a/b@s c", "TENANT/VOLUME"),
    ("volume clone a/b@s a/c --quota 1G", "does not go with"),
    ("volume create a/b --storageset s --write-once", "--retention"),
    ("volume create a/b --storageset s --write-once --retention 7", "not a duration"),
    ("volume set a/b --snapshot-schedule 1h", "1h:24"),
    ("volume set a/b --snapshot-schedule 1h:0", "to keep"),
    ("volume set a/b --abandoned-after 6M", "not a duration"),
    ("local up dir --mds 17", "whole number"),
    ("local up dir --transport carrier-pigeon", "use --transport tcp or rdma"),
    ("doctor ab", "TENANT/VOLUME"),
    ("volume set a/b --max-bandwidth fast", "--max-bandwidth is a size"),
    ("volume set a/b --quota 1G --max-iops 1.5", "--max-iops cannot be '1.5'"),
    ("storageset set s", "nothing to set"),
])
def test_misuse_is_one_line_and_creates_nothing(tmp_path, line, cause):
    environment = {**os.environ, "BULKHEAD_CONFIG": str(tmp_path / "config")}
    assert cause in refused(bulkhead(*line.split(), cwd=tmp_path, env=environment))
    assert not list(tmp_path.iterdir())


def test_a_newline_in_an_argument_stays_on_the_line():
    assert "one?two" in refused(bulkhead("one\ntwo"))


def test_realm_init_keeps_secrets_private_and_never_overwrites(tmp_path):
    command = ("realm", "init", tmp_path, "--listen", "0.0.0.0:7400")
    succeeded(bulkhead(*command))
    for secret in ("credential", "mds-0/credential", "mds-0/authority"):
        assert (tmp_path / secret).stat().st_mode & 0o777 == 0o600
    assert read_config(tmp_path / "config")["mds"] == f"{os.uname().nodename}:7400"

    authority = (tmp_path / "mds-0/authority").read_bytes()
    assert "exists" in refused(bulkhead(*command))
    assert (tmp_path / "mds-0/authority").read_bytes() == authority


@pytest.fixture(scope="module")
def initialised(tmp_path_factory):
    home, address = tmp_path_factory.mktemp("realm"), free_address()
    succeeded(bulkhead("realm", "init", home, "--listen", address))
    return home / "config", address


@pytest.mark.parametrize("text, cause", [
    (b"mds = ADDRESS\ncredential = credential\nmsd = x\n", "line 3: unknown key 'msd'"),
    (b"mds = ADDRESS\n", "lacks the key credential"),
    (b"mds = ADDRESS\nmds = ADDRESS\n", "set twice"),
    (b"mds ADDRESS\n", "line 1"),
    (b"mds = ADDRESS\ncredential = credential\nmemory_limit = plenty\n", "not a size"),
    (b"mds = ADDRESS\ncredential = lost\n", "lost"),
    (b"mds = ADDRESS\ncredential = config\n", "credential"),
    (b"mds = nowhere\ncredential = credential\n", "nowhere"),
    ("mds = x\n".encode("utf-16"), "UTF-8"),
])
def test_a_bad_config_file(initialised, text, cause):
    config, address = initialised
    config.write_bytes(text.replace(b"ADDRESS", address.encode()))
    assert cause in refused(bulkhead("--config", config, "status"))


def test_an_mds_that_is_not_running(tmp_path):
    address = free_address()
    succeeded(bulkhead("realm", "init", tmp_path, "--listen", address))
    config = ("--config", tmp_path / "config")
    assert address in refused(bulkhead(*config, "status"))
    assert address in refused(bulkhead(*config, "status", "--wait", "--timeout", "1"))
    assert address in refused(bulkhead(*config, "volume", "create", "a/b", "--storageset", "s"))
    assert not list(tmp_path.glob("keys/*"))
