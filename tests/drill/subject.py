"""Something in the volume that knows what it ought to hold."""

from abc import ABC, abstractmethod
from random import Random

from hosts import Visit


class Subject(ABC):
    """Any thread may call. A broken promise raises Failure; a failed call, OSError."""

    name: str

    @abstractmethod
    def create(self, visit: Visit, random: Random) -> None:
        """Before any fault. The caller syncs."""

    @abstractmethod
    def change(self, visit: Visit, random: Random) -> str | None:
        """Says what it did, kind first; None if another host is at it."""

    @abstractmethod
    def check(self, visit: Visit, random: Random) -> None:
        """Only reads, so that a cut-off host that trusts its caches for too long is found out."""

    @abstractmethod
    def forgive(self, visit: Visit) -> None:
        """After trouble, takes the reports of lost changes, which would fail later calls."""
