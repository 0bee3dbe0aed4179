"""The workload, in a process of its own.

A process that starts daemons must hold no file of a mount: each child would close a copy, which
waits for the mount's client.
"""

import multiprocessing
import threading
from multiprocessing.connection import Connection
from typing import Callable

import sandbox
from basics import Failure
from hosts import Host, sync
from workload import Workload


class Programs:
    """Make it before any thread. One thread may call."""

    def __init__(self, workload: Workload, fresh: Host, patience_sec: float) -> None:
        self.workload = workload
        self.fresh = fresh
        self.patience_sec = patience_sec
        self.pipe, far_end = multiprocessing.Pipe()
        self.pid = sandbox.fork(lambda: self.serve(far_end))
        far_end.close()

    def start(self) -> str:
        self.workload.create()
        self.workload.start()
        return ""

    def stop(self) -> str:
        self.workload.stopping = True
        for thread in self.workload.threads:
            thread.join()
        self.workload.check_health(self.patience_sec)
        for host in self.workload.hosts:
            sync(None, host.mount)
        counts = sorted(self.workload.counts.items())
        return "".join(f"{count:8} {kind}\n" for kind, count in counts) + \
            f"The longest step took {self.workload.longest_sec:.1f} s."

    def check(self) -> str:
        self.workload.check_all(self.fresh)
        return ""

    def serve(self, pipe: Connection) -> int:
        orders = {"start": self.start, "stop": self.stop, "check": self.check}

        def obey(order: Callable[[], str]) -> None:
            try:
                pipe.send(order())
            except (Failure, OSError) as error:
                self.workload.failures.append(str(error))

        while True:
            if pipe.poll(0.1):
                threading.Thread(target=obey, args=(orders[pipe.recv()],), name="drill").start()
            try:
                self.workload.check_health(self.patience_sec)
            except Failure as failure:
                pipe.send(failure)
                threading.Event().wait()

    def receive(self, timeout_sec: float) -> str | None:
        """Raises what the workload has found."""
        if not self.pipe.poll(timeout_sec):
            return None
        answer = self.pipe.recv()
        if isinstance(answer, Failure):
            raise answer
        return str(answer)

    def order(self, verb: str) -> str:
        self.pipe.send(verb)
        answer = self.receive(3 * self.patience_sec)
        if answer is None:
            raise Failure(f"the workload hangs at its {verb}")
        return answer
