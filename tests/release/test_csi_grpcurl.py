"""The CSI driver under grpcurl, which knows only the CSI project's own csi.proto.

Debian 12 has no package of that file, so its compiled form is taken from conda-forge's kubelet.
$BULKHEAD_CSI_PROTO names a copy of the file itself, to be used instead.
"""

import contextlib
import json
import os
import re
import zlib
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, timestamp_pb2, wrappers_pb2

import csi_stories
from csi import Plugin, compile_own_schema
from harness import MIB, run, succeeded

GRPCURL_STATUS_BASE = 64


def read_set(path):
    return descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes())


def schema_within(program):
    """Go's protobuf compiler embeds each file's descriptor; its older releases gzip that."""
    parts = [program]
    for start in re.finditer(rb"\x1f\x8b\x08\0{5}\x02\xff", program):
        with contextlib.suppress(zlib.error):
            packed = program[start.start():start.start() + MIB]
            parts.append(zlib.decompressobj(wbits=31).decompress(packed))
    pattern = re.compile(rb"\n.(github\.com/[a-z/-]+)?csi\.proto\x12\x06csi\.v1.*?b\x06proto3",
                         re.S)
    return next(found[0] for part in parts if (found := pattern.search(part)))


@pytest.fixture
def official(conda, workspace):
    """The path of a descriptor set."""
    out = workspace / "official.protoset"
    if given := os.environ.get("BULKHEAD_CSI_PROTO"):
        succeeded(run(conda("grpcurl") / "grpcurl", "-import-path", Path(given).parent, "-proto",
                      Path(given).name, "-protoset-out", out, "describe"))
        return out
    compiled = schema_within((conda("kubernetes") / "kubelet").read_bytes())
    files = descriptor_pb2.FileDescriptorSet()
    for module in descriptor_pb2, timestamp_pb2, wrappers_pb2:
        module.DESCRIPTOR.CopyToProto(files.file.add())
    files.file.add().ParseFromString(compiled)
    out.write_bytes(files.SerializeToString())
    return out


@pytest.fixture
def plugin(conda, official, small_realm):
    grpcurl = conda("grpcurl") / "grpcurl"

    def call(socket, method, request):
        # The kubelet gives the socket's path as the authority.
        result = run(grpcurl, "-plaintext", "-protoset", official, "-authority", socket, "-d", "@",
                     f"unix://{socket}", f"csi.v1.{method}", input=json.dumps(request))
        if result.returncode == 0:
            return 0, "", json.loads(result.stdout)
        assert result.returncode > GRPCURL_STATUS_BASE, result.stderr
        return result.returncode - GRPCURL_STATUS_BASE, result.stderr, None

    with Plugin(small_realm, call, contained=True) as running:
        yield running


def test_a_volumes_whole_life(plugin):
    csi_stories.whole_life(plugin)
    csi_stories.calls_collide(plugin)


def test_the_mounter_is_replaced_and_dead_mounts_are_mended(plugin):
    csi_stories.mounter_comes_and_goes(plugin)


def types_of(files):
    found, left = {}, [(f".{file.package}", file.message_type) for file in files.file]
    for scope, messages in left:
        for message in messages:
            name = f"{scope}.{message.name}"
            found[name] = message
            found.update({f"{name}.{enum.name}": enum for enum in message.enum_type})
            left.append((name, message.nested_type))
    return found


def test_the_drivers_schema_is_part_of_the_official_one(official, workspace):
    ours = types_of(read_set(compile_own_schema(workspace / "own.protoset")))
    theirs = types_of(read_set(official))
    pairs = [(name, name.replace(".csi.", ".csi.v1.")) for name in ours
             if name.endswith(("Request", "Response"))]
    for own, other in pairs:
        if isinstance(ours[own], descriptor_pb2.EnumDescriptorProto):
            values = [{(value.name, value.number) for value in enum.value}
                      for enum in (ours[own], theirs[other])]
            assert values[0] <= values[1], own
            continue
        fields = {field.name: field for field in theirs[other].field}
        for field in ours[own].field:
            match = fields[field.name]
            assert (field.number, field.type, field.label) == (
                match.number, match.type, match.label), f"{own}.{field.name}"
            if field.type_name:
                pairs.append((field.type_name, match.type_name))
    assert {own for own, _ in pairs} == ours.keys()
