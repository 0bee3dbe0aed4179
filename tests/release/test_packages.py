"""Bulkhead on a fresh Debian 12 that systemd has booted: from packages, and from a git clone."""

import re
import shutil

import pytest

from debian_root import SLOW_SEC, TOP, debs, fresh_host
from harness import run, succeeded, wait_until

pytestmark = pytest.mark.timeout(2 * SLOW_SEC)

PACKAGES = ("bulkhead-cli", "bulkhead-client", "bulkhead-server", "bulkhead-mds", "bulkhead-csi",
            "libbulkhead1", "libbulkhead-dev")
SERVICES = "bulkhead-mds bulkhead-server"
TOOLS = ("bash-completion", "gcc", "man-db", "pkg-config", "zsh")
# Types a line and a tab at an interactive zsh.
ZSH_TAB = r"""zmodload zsh/zpty
zpty shell zsh -fi
zpty -w shell 'autoload compinit; compinit -u; setopt extendedglob'
zpty -w shell $'bulkhead snapsh\tcrea\t--hel\t'
zpty -r shell said '*Usage:*NAME*'
print -r -- $said"""


@pytest.fixture
def host(workspace):
    with fresh_host(workspace / "host") as made:
        yield made


def pids(host):
    return host.sh(f"systemctl show --value -p MainPID {SERVICES}").split()


def make_realm(host):
    """One MDS and one node under their units, and two more nodes under copies of that one."""
    host.sh(f"systemctl start {SERVICES}")
    assert pids(host) == ["0", "0"], "they have no config yet"
    host.sh("""bulkhead realm init --mds 127.0.0.1
               systemctl enable --now bulkhead-mds
               bulkhead mds list --wait --timeout 60
               echo 'key_directory = keys' >>/etc/bulkhead/config
               bulkhead node token n1 | bulkhead node join --listen 127.0.0.1:7401
               systemctl enable --now bulkhead-server
               for n in 2 3; do
                 bulkhead node token n$n |
                   bulkhead node join /srv/n$n /srv/n$n/target --listen 127.0.0.1:741$n --token -
                 unit=/etc/systemd/system/n$n.service
                 systemctl cat bulkhead-server | sed "s|/etc/bulkhead/node|/srv/n$n|
                   s|^User=.*|User=root|; s|^Description=.*|Before=bulkhead-server.service|" >$unit
                 systemctl enable --now n$n
               done""")
    wait_until(lambda: host.run("bulkhead storageset create all --ec 2+1 n1 n2 n3").returncode == 0)
    host.sh("""bulkhead status --wait --timeout 60
               bulkhead tenant create acme
               bulkhead volume create acme/models --storageset all""")
    for pid in pids(host):
        assert host.sh(f"stat -c %U /proc/{pid}") == "bulkhead\n"
        assert "0000000000001000" in host.sh(f"grep CapEff /proc/{pid}/status"), "CAP_NET_ADMIN"


def run_main_job(host, prefix):
    # This mount outlives the service that makes it.
    host.sh("mkdir /mnt/byhand && bulkhead mount acme/models /mnt/byhand")
    host.sh(f"""head -c 20M /dev/urandom >/root/weights
                cp /root/weights /mnt/byhand/
                bulkhead snapshot create acme/models@first
                cc {prefix}/share/bulkhead/examples/example.c -o /root/example \
                  $(pkg-config --cflags --libs bulkhead)
                /root/example acme/models blocks
                echo 'acme/models /mnt/models bulkhead _netdev,nofail,guard 0 0' >>/etc/fstab
                mkdir /mnt/models
                mount -a
                mount -a
                test "$(grep -c ' /mnt/models ' /proc/mounts)" = 1
                cmp /root/weights /mnt/models/weights
                cmp /root/weights /mnt/models/.snapshots/first/weights
                test -s /mnt/models/blocks
                umount /mnt/models""")
    assert host.run("touch /mnt/models/stray").returncode != 0
    wait_until(lambda: host.sh("systemctl --no-legend list-units 'bulkhead-mount-*' | wc -l")
               == "1\n")
    host.sh("""systemctl daemon-reload
               systemctl start mnt-models.mount
               cmp /root/weights /mnt/models/weights""")


def read_the_manuals(host, prefix):
    for page in ("1 bulkhead", "8 bulkhead-client", "8 bulkhead-server", "8 bulkhead-mds",
                 "8 bulkhead-csi", "8 mount.bulkhead", "5 bulkhead-config",
                 "5 bulkhead-node-config", "5 bulkhead-mds-config"):
        assert "SEE ALSO" in host.sh(f"man {page}")
    assert host.sh("""set +eu
                      source /usr/share/bash-completion/bash_completion
                      _completion_loader bulkhead
                      COMP_LINE='bulkhead sn' COMP_POINT=11 COMP_WORDS=(bulkhead sn) COMP_CWORD=1
                      _bulkhead
                      echo "${COMPREPLY[@]}" """) == "snapshot\n"
    host.path("/root/tab.zsh").write_text(ZSH_TAB)
    assert "Usage: bulkhead snapshot create" in host.sh("TERM=vt100 timeout 60 zsh /root/tab.zsh")
    verdict = host.run(f"systemd-analyze verify {prefix}/lib/systemd/system/bulkhead-*.service")
    assert (verdict.returncode, verdict.stderr) == (0, "")


def reboot(host):
    """What nobody has synced is committed while the servers and the network are still there."""
    host.sh("""cp /root/weights /mnt/byhand/late-by-hand
               cat >/etc/systemd/system/job.service <<END
[Unit]
RequiresMountsFor=/mnt/models
[Service]
RemainAfterExit=yes
ExecStop=cp /root/weights /mnt/models/late-in-fstab
END
               systemctl start job""")
    host.power_off()
    host.boot()
    host.sh("""cmp /root/weights /mnt/models/late-by-hand
               cmp /root/weights /mnt/models/late-in-fstab""")
    journal = host.sh("journalctl -o cat _PID=1")
    assert "ordering cycle" not in journal and "timed out" not in journal
    stops = re.findall(r"^Stopp(?:ed|ing) (?:target )?(bulkhead-mount|bulkhead-server|network\.)",
                       journal, re.M)
    assert stops[:4] == ["bulkhead-mount"] * 4 and "bulkhead-server" in stops[4:], journal


def upgrade(host):
    old_client = "ls -l /proc/[0-9]*/exe 2>&1 | grep -c 'bulkhead-client (deleted)' || true"
    before = pids(host)
    host.sh("""systemd-run --unit=writer sh -ec 'exec >/mnt/models/count; n=0
                 until test -e /root/enough; do echo $((n += 1)); sleep 0.05; done'""".replace(
        "$", "$$"))
    said = host.install(*host.bring(debs("+newer"), *PACKAGES))
    assert "bulkhead client upgrade --all" in said and "bulkhead-mds.service still runs" in said
    assert pids(host) == before
    old = int(host.sh(old_client))
    host.sh("bulkhead client upgrade --all")
    assert int(host.sh(old_client)) < old
    host.sh(f"""systemctl restart {SERVICES}
                cmp /root/weights /mnt/models/weights
                systemctl is-active writer
                touch /root/enough
                while systemctl -q is-active writer; do sleep 0.1; done
                test "$(systemctl show --value -p Result writer)" = success
                seq "$(wc -l </mnt/models/count)" | cmp - /mnt/models/count""")


def purge(host):
    files = "find /etc/bulkhead /var/lib/bulkhead -type f"
    host.sh(f"""umount /mnt/models
                systemctl stop n2 n3
                apt-get -q remove -y {' '.join(PACKAGES)}""")
    assert "bulkhead-" not in host.sh("ls -l /proc/[0-9]*/exe 2>&1 || true")
    kept = host.sh(f"{files} -exec sha256sum {{}} +")
    assert "/etc/bulkhead/keys/" in kept and "/var/lib/bulkhead/mds/" in kept
    host.sh(f"dpkg --purge {' '.join(PACKAGES)}")
    assert host.sh(f"{files} -exec sha256sum {{}} +") == kept
    assert host.sh("find /usr /etc/systemd -name '*bulkhead*'") == ""
    host.install(*host.bring(debs(), *PACKAGES))
    host.sh(f"""systemctl start {SERVICES} n2 n3
                bulkhead status --wait --timeout 60
                mount /mnt/models
                cmp /root/weights /mnt/models/weights""")


def test_the_packages_alone_run_the_main_job(host):
    host.install(*host.bring(debs(), "bulkhead-cli"))
    assert "package bulkhead-client" in host.run("bulkhead mount a/b /mnt").stderr
    host.install(*host.bring(debs(), *PACKAGES))
    host.boot()
    host.sh("""bulkhead local up /srv/demo
               cp -a /usr/share/doc /srv/demo/mnt/
               diff -r --no-dereference /usr/share/doc /srv/demo/mnt/doc
               bulkhead local down /srv/demo""")
    host.power_off()
    host.install("etcd-server", *TOOLS)
    host.sh("systemctl disable etcd; rm -r /var/log/journal/*")
    host.boot()
    make_realm(host)
    run_main_job(host, "/usr")
    read_the_manuals(host, "/usr")
    reboot(host)
    upgrade(host)
    purge(host)


def test_dkms_builds_and_installs_the_module(host):
    host.install("linux-headers-amd64", *host.bring(debs(), "bulkhead-dkms"))
    kernel, = (path.name for path in host.path("/usr/lib/modules").iterdir())
    assert re.fullmatch(rf"bulkhead/[\d.]+, {kernel}, \w+: installed\n", host.sh("dkms status"))
    assert "fs-bulkhead" in host.sh(f"modinfo /lib/modules/{kernel}/updates/dkms/bulkhead.ko")
    host.sh("dpkg --purge bulkhead-dkms")
    assert host.sh("dkms status; find /usr -name '*bulkhead*'") == ""


def test_lintian_finds_nothing_that_matters():
    # The source states no licence, though the module tells the kernel "GPL".
    known = "copyright-without-copyright-notice,copyright-not-using-common-license-for-gpl"
    succeeded(run("lintian", "--allow-root", "--fail-on", "error,warning", "--suppress-tags", known,
                  *debs().glob("*.deb"), timeout=SLOW_SEC))


def test_a_git_clone_builds_and_installs(host):
    """Of what is committed."""
    succeeded(run("git", "clone", "--quiet", "--no-hardlinks", TOP, host.path("/root/bulkhead")))
    host.sh("""cd /root/bulkhead
               tools/quickstart /srv/demo
               cp -a docs /srv/demo/mnt/
               diff -r docs /srv/demo/mnt/docs
               build/bin/bulkhead local down /srv/demo
               cmake --install build
               ldconfig
               systemd-sysusers""", SLOW_SEC)
    shutil.rmtree(host.path("/root/bulkhead"))
    host.install("dkms", "etcd-server", "linux-headers-amd64", *TOOLS)
    host.sh("""systemctl disable etcd
               dkms install /usr/local/src/bulkhead-* -k "$(ls /lib/modules)"
               dkms status | grep installed""", SLOW_SEC)
    host.boot()
    make_realm(host)
    run_main_job(host, "/usr/local")
    read_the_manuals(host, "/usr/local")
    reboot(host)
