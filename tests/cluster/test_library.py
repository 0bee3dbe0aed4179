"""libbulkhead against real daemons and a real mount. The scenes are in library_*.py."""

import os
import re
from pathlib import Path

import pytest

import library_data as data
import library_durability as durability
import library_limits as limits
import library_names as names
import library_process as process
from harness import SMALL, refused, run, succeeded
from libbulkhead import BUILD, PATH, run_scene

SOURCE = Path(__file__).parents[2] / "client/lib"


def test_reads_and_writes(make_realm):
    realm = make_realm(*SMALL, "--cipher", "aes-256-gcm")  # whose units hold less than a page
    for scene in data.matches_a_model, data.is_coherent_with_a_mount, data.reports_lost_writes:
        run_scene(scene, realm)


def test_names_and_bad_input(make_realm):
    realm = make_realm(*SMALL)
    for scene in (names.agrees_with_the_kernel, names.stays_in_the_volume,
                  data.lists_a_changing_directory, data.refuses_bad_connections,
                  data.refuses_bad_arguments):
        run_scene(scene, realm)


@pytest.mark.soak
def test_many_more_names(realm):
    run_scene(names.agrees_with_the_kernel_at_length, realm)


def test_bad_servers(realm):
    run_scene(data.reads_around_bad_servers, realm)


@pytest.mark.soak
def test_a_deep_queue_meets_bad_servers(realm):
    run_scene(data.reads_around_bad_servers_in_a_deep_queue, realm)


def test_in_a_process(make_realm):
    realm = make_realm(*SMALL)
    for scene in (process.is_a_quiet_guest, process.survives_fork, process.works_while_a_fork_waits,
                  process.works_in_a_sandbox):
        run_scene(scene, realm)


def test_durability(make_realm):
    realm = make_realm(*SMALL, mds={"lease_ms": 2000})  # the mount must wait out those who died
    for scene in (durability.salts_differ_after_fork, durability.keeps_what_was_synced,
                  durability.abandons_blocked_writes):
        run_scene(scene, realm)


def test_at_the_limits_of_a_process(make_realm):
    realm = make_realm(*SMALL)
    for scene in limits.lacks_threads, limits.lacks_address_space, limits.lacks_descriptors:
        run_scene(scene, realm)


def build_setting(name):
    return re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]


def build_example(directory, workspace):
    """Through the bulkhead.pc under `directory`. Returns the program and its environment."""
    found, = directory.rglob("pkgconfig/bulkhead.pc")
    env = {**os.environ, "PKG_CONFIG_PATH": str(found.parent),
           "LD_LIBRARY_PATH": str(found.parents[1])}
    flags = succeeded(run("pkg-config", "--cflags", "--libs", "bulkhead", env=env)).split()
    if sanitizers := build_setting("BULKHEAD_SANITIZE"):
        flags.append(f"-fsanitize={sanitizers}")
    succeeded(run(build_setting("CMAKE_C_COMPILER"), "-std=c99", "-pedantic", "-Wall", "-Werror",
                  SOURCE / "example.c", *flags, "-o", workspace / "example"))
    return workspace / "example", env


def test_c_programs(make_realm, workspace):
    realm = make_realm(*SMALL)
    example, env = build_example(BUILD / "lib", workspace)
    env["BULKHEAD_CONFIG"] = str(realm.config)
    assert succeeded(run(example, "demo/data", "blocks", env=env)) == "saved and loaded 32 blocks\n"
    assert (realm.mnt / "blocks").read_bytes() == b"".join(bytes([i]) * 2**17 for i in range(32))

    for component in ("library", "development"):
        succeeded(run("cmake", "--install", BUILD, "--component", component, "--prefix",
                      workspace / "installed"))
    example, env = build_example(workspace / "installed", workspace)
    env["BULKHEAD_CONFIG"] = str(realm.config)
    assert "'blocks': File exists" in refused(run(example, "demo/data", "blocks", env=env))


@pytest.mark.parametrize("forks", ["0", "8"], ids=["without_forks", "with_forks"])
def test_a_crowd_of_threads(make_realm, forks):
    realm = make_realm(*SMALL)
    result = run(BUILD / "tests/library_crowd", "demo/data", forks, timeout=120,
                 env={**os.environ, "BULKHEAD_CONFIG": str(realm.config)})
    assert (result.returncode, result.stderr) == (0, "")


def symbols(*arguments):
    return {line.split()[-1] for line in succeeded(run("nm", *arguments)).splitlines()}


def test_what_it_exports_and_imports(workspace):
    declared = set(re.findall(r"\b(bulkhead_\w+(?<!_fn))\(", (SOURCE / "bulkhead.h").read_text()))
    exported = symbols("-D", "--defined-only", PATH)
    assert {name.split("@@BULKHEAD_")[0] for name in exported
            if not name.startswith("BULKHEAD_")} == declared

    dynamic = succeeded(run("readelf", "-d", PATH))
    assert "[libbulkhead.so.1]" in dynamic and not re.search("fuse|uring|rocksdb", dynamic)
    # A fork would have to wait for a thread that sleeps in one of these, or would break them.
    unsafe = re.compile(r"(sem_\w*wait|epoll_p?wait|ppoll|p?select|\w*sleep(?<!usleep)|"
                        r"pthread_(rw|spin_)lock\w*|g_async_queue\w*|g_thread_\w*|g_r[we]\w*lock|"
                        r"accept4?|socketpair|pipe2?|dup[23]?|sigaction|signal)(@|$)")
    assert not list(filter(unsafe.match, symbols("-D", "--undefined-only", PATH)))

    succeeded(run("clang", "-x", "c++", "-std=c++11", "-pedantic", "-Wall", "-Werror", "-c", "-",
                  "-I", SOURCE, "-o", workspace / "user.o",
                  input="#include <bulkhead.h>\nint main() { return bulkhead_sync(nullptr); }\n"))
    assert symbols("--undefined-only", workspace / "user.o") == {"bulkhead_sync"}
