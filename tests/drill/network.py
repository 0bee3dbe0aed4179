"""A network namespace for each host, on a bridge that can drop what one sends to another."""

import contextlib
import subprocess
import threading
from collections import Counter
from typing import Iterable, Iterator

SUBNET = "192.0.2"  # reserved for examples, and the sandbox has no way out
RULES = """
add table bridge drill
add set bridge drill cut { type ipv4_addr . ipv4_addr; }
add chain bridge drill forward { type filter hook forward priority 0; }
add rule bridge drill forward ip saddr . ip daddr @cut drop
"""

Link = tuple[str, str]  # from one host to another


def feed(command: list[str], script: str) -> None:
    subprocess.run([*command, "-"], input=script, text=True, check=True)


def both_ways(links: Iterable[Link]) -> list[Link]:
    return [link for a, b in links for link in ((a, b), (b, a))]


class Network:
    """Only for use in the sandbox. The drill sits on the bridge itself, and reaches every host."""

    def __init__(self, hosts: list[str]) -> None:
        self.addresses = {host: f"{SUBNET}.{10 + index}" for index, host in enumerate(hosts)}
        self.lock = threading.Lock()
        self.cuts: Counter[Link] = Counter()
        feed(["ip", "-batch"], "link set lo up\nlink add name hub type bridge\n"
             f"address add {SUBNET}.1/24 dev hub\nlink set hub up\n")
        for host, address in self.addresses.items():
            feed(["ip", "-batch"], f"netns add {host}\n"
                 f"link add name {host} type veth peer name eth0 netns {host}\n"
                 f"link set dev {host} master hub up\n")
            feed([*self.enter(host), "ip", "-batch"],
                 f"link set lo up\naddress add {address}/24 dev eth0\nlink set eth0 up\n")
        feed(["nft", "-f"], RULES)

    def enter(self, host: str) -> list[str]:
        """Words to put before a command. Unlike `ip netns exec`, they keep the mounts shared."""
        return ["nsenter", f"--net=/run/netns/{host}"]

    def change(self, links: list[Link], step: int) -> None:
        with self.lock:
            self.cuts.update({link: step for link in links})
            feed(["nft", "-f"], "flush set bridge drill cut\n" + "".join(
                f"add element bridge drill cut {{ {self.addresses[a]} . {self.addresses[b]} }}\n"
                for a, b in +self.cuts))

    @contextlib.contextmanager
    def cut(self, links: list[Link]) -> Iterator[None]:
        """Cuts may overlap: a link is down while any names it."""
        self.change(links, 1)
        yield
        self.change(links, -1)
