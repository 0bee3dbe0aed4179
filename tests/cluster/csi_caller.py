"""Calls the CSI driver through gRPC's own library, and speaks JSON as grpcurl does.

    csi_caller.py DESCRIPTOR-SET

A line of input is [socket, "Service/Method", request], and its answer [code, text, reply]. It is a
process of its own, since the library's threads would stay in pytest, whose other tests fork.
"""

import json
import sys
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, json_format, message_factory

MAPS = "parameters", "secrets"


def call(types, socket, method, request):
    def message(suffix):
        return types.get(f"csi.{method.split('/')[1]}{suffix}", types["csi.Empty"])

    for field in request.keys() & MAPS:
        request[field] = [{"key": key, "value": value} for key, value in request[field].items()]
    wire = json_format.ParseDict(request, message("Request")()).SerializeToString()
    with grpc.insecure_channel(f"unix://{socket}", [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            reply = channel.unary_unary(f"/csi.v1.{method}")(wire)
        except grpc.RpcError as failure:
            return failure.code().value[0], failure.details(), None
    return 0, "", json_format.MessageToDict(message("Response").FromString(reply))


if __name__ == "__main__":
    files = descriptor_pb2.FileDescriptorSet.FromString(Path(sys.argv[1]).read_bytes()).file
    known = message_factory.GetMessages(files)
    for line in sys.stdin:
        print(json.dumps(call(known, *json.loads(line))), flush=True)
