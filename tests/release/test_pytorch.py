"""Real PyTorch and safetensors, as a user who is not root, on three hosts' mounts."""

import concurrent.futures
import json
import os
import shutil
from pathlib import Path

from harness import run, succeeded

USER = 1000
SAMPLES, WORKERS = 600, 3
STEP_TIMEOUT_SEC = 400
# Each host has its own mount and no other, at one path.
# The user may have no way to where PyTorch is installed.
ON_HOST = f"""
mount --bind "$1" volume
mount --bind "$2" pytorch
shift 2
findmnt -nlo TARGET -t fuse.bulkhead | grep -vxF "$PWD/volume" | xargs -rd '\\n' umount -lc
exec setpriv --reuid={USER} --regid={USER} --clear-groups --inh-caps=-all --bounding-set=-all \
    pytorch/bin/python job.py "$PWD/volume" "$@"
"""


def test_an_epoch_and_a_checkpoint_across_three_mounts(conda, realm, workspace):
    prefix = conda("pytorch").parent
    shutil.copyfile(Path(__file__).with_name("pytorch_job.py"), workspace / "job.py")
    (workspace / "job.py").chmod(0o644)
    for name in ("volume", "pytorch", "home"):
        (workspace / name).mkdir()
    os.chown(workspace / "home", USER, USER)
    environment = {"PATH": os.defpath, "HOME": workspace / "home", "USER": "trainer",
                   "TMPDIR": workspace / "home", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}

    def job(mount, *step):
        said = succeeded(run(
            "unshare", "--mount", "sh", "-ec", ON_HOST, "sh", mount.path, prefix, *step,
            cwd=workspace, env=environment, timeout=STEP_TIMEOUT_SEC))
        return json.loads(said.splitlines()[-1])

    realm.cli("volume", "create", "demo/job", "--storageset", "default", "--owner", str(USER),
              "--mode", "700")
    *trainers, third = [realm.mount(volume="demo/job") for _ in range(3)]
    job(third, "prepare")
    # It now has these names cached as absent.
    assert not any((third.path / name).exists() for name in ("latest", "model.safetensors"))

    with concurrent.futures.ThreadPoolExecutor() as pool:
        ranks = list(pool.map(lambda rank: job(trainers[rank], "train", str(rank)), range(2)))
    assert sorted(ranks[0]["seen"] + ranks[1]["seen"]) == list(range(SAMPLES))
    assert [rank["workers"] for rank in ranks] == [WORKERS, WORKERS]

    assert job(third, "restore") == {"answer": ranks[0]["answer"], "mapped": True}
    files = {path.name: path.stat().st_uid for path in (third.path / "latest").iterdir()}
    assert files == {".metadata": USER, "__0_0.distcp": USER, "__1_0.distcp": USER}
    assert [mount.unmount() for mount in (*trainers, third)] == [0, 0, 0]
