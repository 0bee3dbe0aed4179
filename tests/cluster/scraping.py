"""Reads a daemon's /metrics, and fails on a line that is not in Prometheus's text format.

    page = realm.metrics("client")
    page.sum("bulkhead_client_bytes_total", op="read")      # of all that match; 0 if none does
    page.value("bulkhead_client_mds_up")                    # of the only one that matches
    page.select("bulkhead_client_node_up")                  # each has .name, .labels and .value
"""

import contextlib
import http.client
import re
from collections import namedtuple

TIMEOUT_SEC = 30
LABEL = r'([a-zA-Z_]\w*)="((?:[^"\\\n]|\\["\\n])*)"'
LINE = re.compile(rf"(?P<name>[a-zA-Z_:][\w:]*)(?:\{{(?P<labels>(?:{LABEL},?)*)\}})?"
                  r" (?P<value>\S+)")

Sample = namedtuple("Sample", "name labels value")


def unescape(text):
    return re.sub(r"\\(.)", lambda code: "\n" if code[1] == "n" else code[1], text)


class Samples(list):
    """Those of one page, whose source is `text`."""

    def __init__(self, text):
        self.text = text
        for line in text.split("\n"):
            if line and not line.startswith("#"):
                found = LINE.fullmatch(line)
                assert found, f"not a sample: {line!r}"
                labels = {key: unescape(value)
                          for key, value in re.findall(LABEL, found["labels"] or "")}
                self.append(Sample(found["name"], labels, float(found["value"])))

    def select(self, name, /, **labels):
        return [sample for sample in self
                if sample.name == name and labels.items() <= sample.labels.items()]

    def sum(self, name, /, **labels):
        return sum(sample.value for sample in self.select(name, **labels))

    def value(self, name, /, **labels):
        found = self.select(name, **labels)
        assert len(found) == 1, f"{name} {labels} matches {found}"
        return found[0].value


def scrape(address):
    with contextlib.closing(http.client.HTTPConnection(address, timeout=TIMEOUT_SEC)) as connection:
        connection.request("GET", "/metrics")
        response = connection.getresponse()
        assert response.status == 200, response.status
        return Samples(response.read().decode())
