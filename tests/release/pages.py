"""The commands of a page of the manual: indented lines with a prompt that names their hosts."""

import concurrent.futures
import fnmatch
import re
import textwrap
import time

from debian_root import TOP

COMMAND = re.compile(r"^    ([a-z]+[0-9*]?)# (.*(?:\n     +\S.*)*)", re.M)


def commands(page, heading=None):
    """Pairs of a pattern for hosts and a script. No other indented line may be there."""
    text = (TOP / "docs" / page).read_text()
    if heading:
        text, = (part for part in re.split(r"^#+ ", text, flags=re.M)
                 if re.search(heading, part.partition("\n")[0]))
    assert not re.search(r"^    ", COMMAND.sub("", text), re.M), "a command has no prompt"
    found = COMMAND.findall(text)
    assert found
    return found


def follow(lan, steps):
    """Each must succeed. One that is for several hosts runs on them all at once."""
    for pattern, script in steps:
        hosts = [lan[name] for name in fnmatch.filter(lan, pattern)]
        assert hosts, f"there is no host {pattern}"
        began = time.monotonic()
        with concurrent.futures.ThreadPoolExecutor(len(hosts)) as threads:
            outputs = list(threads.map(lambda host: host.sh(script), hosts))
        print(f"{pattern}# {script}    [{time.monotonic() - began:.1f} s]")
        print(textwrap.indent(outputs[0][-1500:], "  "), end="", flush=True)
