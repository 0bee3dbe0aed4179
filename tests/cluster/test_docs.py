"""The docs name only pages, headings, commands and options that exist, and so does the code."""
import functools
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import BIN, run, succeeded

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCES = ("client", "common", "kmod", "mds", "proto", "server", "tests", "tools")
FENCED = re.compile(r"^ *```.*?^ *```", re.M | re.S)
# `bulkhead` where a shell would look for a program, and its words up to the end of that command.
COMMAND = re.compile(r"(?:^|[|&;(] *|[$#] |\b(?:sudo|ssh \S+) )bulkhead +([^|&;)#>]*)", re.M)


@functools.cache
def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(target, anchor):
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))


def code_in(text):
    """Each line of a page's code blocks, and each span of code in its prose."""
    text = text.replace("\\\n", " ")
    lines = "\n".join(FENCED.findall(text) + re.findall(r"^ {4,}\S.*", text, re.M)).splitlines()
    spans = re.findall(r"`([^`]+)`", FENCED.sub("", text))
    return [" ".join(code.split()) for code in lines + spans]


@functools.cache
def help_of(*command):
    return succeeded(run(BIN / "bulkhead", *command, "--help"))


@functools.cache
def known_commands():
    return [name.split() for name in re.findall(r"^  (\w\S*(?: \S+)?)  ", help_of(), re.M)]


def commands_in(code):
    """Prose may leave out `bulkhead` before a command of two words."""
    short = " --" in code and code.split()[:2] in known_commands()
    return COMMAND.findall(f"bulkhead {code}" if short else code)


def unknown_in(arguments):
    """What the command line does not know among these words."""
    words = re.sub(r"--config \S+", "", arguments).split()
    command = next((name for name in known_commands() if name == words[:len(name)]), [])
    only_a_noun = any(words == name[:1] for name in known_commands())
    if not command and not only_a_noun and re.match(r"[a-z]", " ".join(words)):
        return [" ".join(words[:2])]
    return [option for option in re.findall(r"(?<![\w-])--[a-z][\w-]*", arguments)
            if f"\n  {option} " not in help_of(*command)]


def test_links_lead_somewhere():
    links = [(page, *link) for page in PAGES
             for link in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text())]
    broken = [f"{page}: {path}#{anchor}" for page, path, anchor in links
              if not resolves(page.parent / path if path else page, anchor)]
    assert links and not broken, "\n".join(broken)


def test_the_pages_that_the_code_names_exist():
    found = succeeded(run("grep", "-rIoE", r"\bdocs/[a-z/-]+\.md(#[a-z0-9-]+)?", *SOURCES,
                          cwd=ROOT))
    broken = [f"{file}: {path}#{anchor}"
              for file, path, anchor in re.findall(r"(.*):([^#\n]*)#?(.*)", found)
              if not resolves(ROOT / path, anchor)]
    assert not broken, "\n".join(broken)


def test_commands_and_options_exist():
    assert unknown_in("volume create a/b --quota 1G --colour red") == ["--colour"]
    assert unknown_in("volume paint a/b") == ["volume paint"]
    commands = [(page, arguments) for page in PAGES for code in code_in(page.read_text())
                for arguments in commands_in(code)]
    unknown = [f"{page}: {word}, in bulkhead {arguments}"
               for page, arguments in commands for word in unknown_in(arguments)]
    assert commands and not unknown, "\n".join(unknown)


@pytest.mark.soak
def test_the_tenancy_page_runs_as_it_stands(small_realm, workspace):
    """Its fenced blocks are for other hosts, and lines of `key = value` are config files."""
    script = re.findall(r"^    (?!\w+ = )(.*)", (ROOT / "docs/tenancy.md").read_text(), re.M)
    environment = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}", "HOME": str(workspace),
                   "BULKHEAD_CONFIG": str(small_realm.config)}
    print(succeeded(run("bash", "-exo", "pipefail", "-c", "\n".join(script), cwd=workspace,
                        env=environment, stdin=subprocess.DEVNULL, timeout=120)))
    (workspace / "labs/file").write_text("mounted")
    assert "acme" not in succeeded(run("bulkhead", "tenant", "list", env=environment))
