"""One step of a training job, for test_pytorch.py. It runs under conda-forge's Python.

    pytorch_job.py VOLUME prepare | train RANK | restore

Every byte is a function of a seed, so each host can check what another wrote.
"""

import datetime
import json
import os
import sys
from pathlib import Path

import numpy
import safetensors
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.utils.data import DataLoader, Dataset, DistributedSampler

VOLUME = Path(sys.argv[1])
RANKS, WORKERS = 2, 3
SAMPLES, FEATURES, CLASSES = 600, 3001, 10  # rows straddle pages
TABLE_SHAPE = (4099, 2048)  # 32 MiB, which two ranks cannot share evenly


def features(index):
    return numpy.random.default_rng(index).random(FEATURES, dtype=numpy.float32)


def table(step):
    return torch.rand(TABLE_SHAPE, generator=torch.Generator().manual_seed(step))


def sample_path(index):
    return VOLUME / f"data/{index % CLASSES}/{index}.npy"


def prepare():
    rows = numpy.stack([features(index) for index in range(SAMPLES)])
    for index, row in enumerate(rows):
        sample_path(index).parent.mkdir(parents=True, exist_ok=True)
        numpy.save(sample_path(index), row)
    mapped = numpy.lib.format.open_memmap(VOLUME / "data/all.npy", "w+", rows.dtype, rows.shape)
    mapped[:] = rows
    mapped.flush()
    safetensors.torch.save_file({"rows": torch.from_numpy(rows)}, VOLUME / "data/all.safetensors")


class Samples(Dataset):
    """Reads each one in three ways: its own file, and two mappings that the workers inherit."""

    def __init__(self):
        self.indexes = sorted(int(path.stem) for path in VOLUME.glob("data/*/*.npy"))
        self.mapped = numpy.load(VOLUME / "data/all.npy", mmap_mode="r")
        self.tensors = safetensors.safe_open(VOLUME / "data/all.safetensors", "pt")

    def __len__(self):
        return len(self.indexes)

    def __getitem__(self, position):
        index = self.indexes[position]
        copies = [numpy.load(sample_path(index)), self.mapped[index],
                  self.tensors.get_slice("rows")[index].numpy()]
        return index, torch.utils.data.get_worker_info().id, numpy.stack(copies)


def make_model():
    model = torch.nn.Sequential(torch.nn.Linear(FEATURES, 256), torch.nn.ReLU(),
                                torch.nn.Linear(256, CLASSES))
    return model, torch.optim.Adam(model.parameters())


def run_epoch(model, optimizer):
    samples = Samples()
    loader = DataLoader(samples, batch_size=25, sampler=DistributedSampler(samples),
                        num_workers=WORKERS, multiprocessing_context="fork")
    seen, workers = [], set()
    for indexes, worker, copies in loader:
        for index, rows in zip(indexes.tolist(), copies):
            assert (rows.numpy() == features(index)).all(), f"sample {index} is wrong"
        seen += indexes.tolist()
        workers.update(worker.tolist())
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(copies[:, 0]), indexes % CLASSES).backward()
        optimizer.step()
    return {"seen": seen, "workers": len(workers)}


def state_of(model, optimizer, sharded):
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, "table": sharded}


def train(rank):
    # The ranks meet through a locked file on the volume.
    dist.init_process_group("gloo", f"file://{VOLUME}/rendezvous", rank=int(rank),
                            world_size=RANKS, timeout=datetime.timedelta(minutes=5))
    model, optimizer = make_model()
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    report = run_epoch(parallel, optimizer)
    mesh = init_device_mesh("cpu", (RANKS,))

    def state(step):
        return state_of(parallel, optimizer, distribute_tensor(table(step), mesh, [Shard(0)]))

    dcp.save(state(1), checkpoint_id=VOLUME / "latest")
    dcp.async_save(state(2), checkpoint_id=VOLUME / "latest").result()
    if dist.get_rank() == 0:
        torch.save(optimizer.state_dict(), VOLUME / "optimizer.pt")
    else:
        safetensors.torch.save_file({**model.state_dict(), "table": table(2)},
                                    VOLUME / "model.safetensors")
    dist.barrier()
    dist.destroy_process_group()
    return {**report, "answer": answer(model)}


def answer(model):
    return model(torch.from_numpy(features(0))).tolist()


def assert_same(left, right):
    torch.testing.assert_close(left, right, rtol=0, atol=0)


def restore():
    model, optimizer = make_model()
    state = state_of(model, optimizer, torch.zeros(TABLE_SHAPE))
    dcp.load(state, checkpoint_id=VOLUME / "latest", no_dist=True)
    set_state_dict(model, optimizer, model_state_dict=state["model"],
                   optim_state_dict=state["optimizer"])
    assert_same(state["table"], table(2))
    assert_same(torch.load(VOLUME / "optimizer.pt", mmap=True)["state"],
                optimizer.state_dict()["state"])
    with safetensors.safe_open(VOLUME / "model.safetensors", "pt") as file:
        assert_same({name: file.get_tensor(name) for name in file.keys()},
                    {**model.state_dict(), "table": table(2)})
        mapped = str(VOLUME / "model.safetensors") in Path("/proc/self/maps").read_text()
    return {"answer": answer(model), "mapped": mapped}


if __name__ == "__main__":
    assert 0 not in (*os.getresuid(), *os.getresgid(), *os.getgroups())
    step = {"prepare": prepare, "train": train, "restore": restore}[sys.argv[2]]
    print(json.dumps(step(*sys.argv[3:])))
