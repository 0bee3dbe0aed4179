"""Which values a read of one thing may return. No I/O."""

import threading
from dataclasses import dataclass

from hosts import Visit

Value = bytes | None  # None: it does not exist


@dataclass
class Version:
    value: Value
    next: "Version | None" = None  # old versions live only as long as a reader holds one


@dataclass(frozen=True)
class Moment:
    durable: Version  # the last that an fsync acknowledged
    visible: Version  # the last whose call returned
    writer: Visit | None  # the first to change it after `durable`; only its host has since

    def in_doubt(self) -> bool:
        return self.writer is not None and self.writer.is_troubled()

    def allowed(self) -> list[Value]:
        """For a read that began at this moment and has just ended, oldest first."""
        values = []
        version: Version | None = self.durable if self.in_doubt() else self.visible
        while version:
            values.append(version.value)
            version = version.next
        return values


class History:
    """Changes need `lock`. Readers take `now` before they read, and need nothing."""

    def __init__(self, value: Value) -> None:
        self.lock = threading.Lock()
        self.latest = Version(value)
        self.now = Moment(self.latest, self.latest, None)

    def needs_settling(self, visit: Visit) -> bool:
        writer = self.now.writer
        return writer is not None and (writer.host is not visit.host or writer.is_troubled())

    def begin(self, visit: Visit, value: Value) -> None:
        self.now = Moment(self.now.durable, self.now.visible, self.now.writer or visit)
        self.add(value)

    def add(self, value: Value) -> None:
        self.latest.next = version = Version(value)
        self.latest = version

    def returned(self) -> None:
        self.now = Moment(self.now.durable, self.latest, self.now.writer)

    def synced(self, visit: Visit) -> None:
        """An earlier change that was lost may have been reported through another name."""
        if self.now.writer is visit or not self.now.in_doubt():
            self.now = Moment(self.latest, self.latest, None)

    def settled(self, value: Value) -> None:
        """It was read, found to be allowed, and synced."""
        if value != self.latest.value:
            self.add(value)
        self.now = Moment(self.latest, self.latest, None)


def matching_end(found: bytes, source: bytes, start: int) -> int:
    """The first offset from `start` on at which they differ, or one ends."""
    view = memoryview(found)
    step = 1 << 16
    while step:
        if start + step <= len(found) and source.startswith(view[start:start + step], start):
            start += step
        else:
            step //= 2
    return start


def find_fault(found: Value, allowed: list[Value]) -> str | None:
    """A write is not atomic, to a reader beside it or in a crash. So with several versions, each
    byte may be that of any, or a hole where one is shorter.
    """
    if found in allowed:
        return None
    sources = [value for value in allowed if value is not None]
    sizes = [len(value or b"") for value in allowed]
    if found is None:
        return "it is missing"
    if not sources:
        return f"it exists, with {len(found)} bytes"
    if not min(sizes) <= len(found) <= max(sizes):
        return f"it has {len(found)} bytes, not any of {sizes}"
    offset = 0
    holes = [bytes(len(found))]
    while offset < len(found):
        end = max(matching_end(found, source, offset)
                  for source in sources + (holes if offset >= min(sizes) else []))
        if end == offset:
            return (f"from byte {offset} of {len(found)} it has {found[offset:offset + 16].hex()}, "
                    f"unlike all {len(allowed)} versions that it may have")
        offset = end
    return None
