"""What `cmake --install` lays out. tests/release has the packages, on hosts with systemd."""

import os
import re
from pathlib import Path

import pytest

from harness import BIN, refused, run, succeeded

TOP = Path(__file__).parents[2]
PROGRAMS = ("bulkhead", "bulkhead-client", "bulkhead-csi", "bulkhead-mds", "bulkhead-server",
            "mount.bulkhead")
KEY = r'^#?([a-z_0-9]+) = '


def install(prefix, *options, **variables):
    return succeeded(run("cmake", "--install", BIN.parent, "--prefix", prefix, *options,
                         env={**os.environ, **variables}))


def read_page(prefix, name):
    page, = prefix.glob(f"share/man/man?/{name}.?")
    result = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n", page)
    assert not result.stderr, page
    return succeeded(result)


def check_pages(prefix):
    for program in PROGRAMS:
        version = succeeded(run(prefix / "bin" / program, "--version"))
        assert re.fullmatch(rf"{program} \d+\.\d+\.\d+\n", version)
        page = read_page(prefix, program)
        assert f"Bulkhead {version.split()[1]}" in page
        listed = re.findall(r"^  (\S+(?: \S+)*)  ", succeeded(run(BIN / program, "--help")), re.M)
        assert listed and not [term for term in listed if term not in page]
    assert re.search(r"bulkhead local up DIR\n.*\n\s+--servers N\n\s+storage servers",
                     read_page(prefix, "bulkhead"))


def check_examples(prefix, scratch):
    """Each has every key of its program, and loads with all of them set."""
    cases = (("client", "bulkhead-config", "client/settings.c", ("bulkhead", "status")),
             ("node", "bulkhead-node-config", "server/settings.c", ("bulkhead-server",)),
             ("mds", "bulkhead-mds-config", "mds/main.c", ("bulkhead-mds", "--init")))
    for name, page, loader, (program, *words) in cases:
        example = (prefix / f"share/bulkhead/examples/{name}.config").read_text()
        source = (TOP / loader).read_text()
        if "BH_FABRIC_KEYS" in source:
            source += (TOP / "common/fabric.h").read_text()
        keys = set(re.findall(r'"([a-z_0-9]+)", BH_CONFIG_', source))
        assert set(re.findall(KEY, example, re.M)) == keys
        assert keys <= set(re.findall(r"^ +(\w+) = ", read_page(prefix, page), re.M))
        example = re.sub(r"= /", "= ", example)  # keeps its paths inside `scratch`
        for text in example, re.sub(KEY, r"\1 = ", example, flags=re.M):
            (config := scratch / "config").write_text(text)
            said = refused(run("unshare", "--net", prefix / "bin" / program, *words,
                               "--config", config))
            assert re.search(rf"{scratch}/(credential|authority)", said), said


def test_any_prefix_gets_a_whole_installation(workspace):
    prefix = workspace / "100% odd"
    assert "link /sbin/mount.bulkhead" in install(prefix)
    check_pages(prefix)
    check_examples(prefix, workspace)
    for daemon in "server", "mds":
        unit = (prefix / f"lib/systemd/system/bulkhead-{daemon}.service").read_text()
        assert f'ExecStart="{workspace}/100%% odd/bin/bulkhead-{daemon}" --config' in unit
    for name in ("include/bulkhead.h", "lib*/**/libbulkhead.so.1", "lib*/**/pkgconfig/bulkhead.pc",
                 "src/bulkhead-*/dkms.conf", "src/bulkhead-*/kmod/Kbuild",
                 "share/bulkhead/monitoring/rules.yml", "share/doc/bulkhead/docs/install.md"):
        assert any(prefix.glob(name)), name
    for program in set(PROGRAMS) - {"bulkhead"}:
        (prefix / "bin" / program).unlink()
    assert "package bulkhead-client" in refused(run(prefix / "bin/bulkhead", "mount", "a/b", "."))


def test_a_staged_component_names_its_final_paths(tmp_path):
    install("/usr", "--component", "client", DESTDIR=str(tmp_path))
    assert (tmp_path / "sbin/mount.bulkhead").readlink() == Path("/usr/bin/mount.bulkhead")
    assert sorted(os.listdir(tmp_path / "usr/bin")) == ["bulkhead-client", "mount.bulkhead"]


@pytest.mark.parametrize("line, expected", [
    ("sn", "snapshot"),
    ("help local ", "up down"),
    ("--config local volume cl", "clone"),
    ("volume create a/b --sto", "--storageset"),
    ("volume list --sto", ""),
    ("volume set a/b --protect ", "on off"),
    ("volume set a/b --protect=of", "off"),
    ("mount ", ""),
    ("mount --read-only a/b@c ", "default"),
    ("mount a/b /mnt ", ""),
    ("status --config=", "default"),
    ("nothing at all ", ""),
])
def test_bash_completes(line, expected):
    script = f"""source /usr/share/bash-completion/bash_completion
                 source {TOP}/tools/packaging/completion/bulkhead
                 COMP_WORDBREAKS=' @=:'
                 compopt() {{ echo "$2"; }}
                 COMP_LINE=$0 COMP_POINT=${{#0}} COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
                 _bulkhead
                 echo "${{COMPREPLY[@]}}"
              """
    words = [word for word in re.split(r" |([=@])", f"bulkhead {line}") if word is not None]
    if line.endswith("="):
        words.pop()
    said = run("bash", "-c", script, f"bulkhead {line}", *words,
               env={**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"})
    assert succeeded(said).split() == expected.split()
