"""Tells a kubelet of the CSI driver, as csi-node-driver-registrar would, from its arguments."""

import argparse
import concurrent.futures
import contextlib
import os
import signal

import grpc

SOCKET = "/registration/bulkhead.csi-reg.sock"


def plugin_info(*fields):
    """The kubelet's PluginInfo message: four short strings, numbered from 1."""
    return b"".join(bytes([number << 3 | 2, len(text)]) + text.encode()
                    for number, text in enumerate(fields, 1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--csi-address", required=True)
    parser.add_argument("--kubelet-registration-path", required=True)
    options = parser.parse_args()
    grpc.channel_ready_future(grpc.insecure_channel(f"unix://{options.csi_address}")).result()
    info = plugin_info("CSIPlugin", "bulkhead.csi", options.kubelet_registration_path, "1.0.0")
    server = grpc.server(concurrent.futures.ThreadPoolExecutor())
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(
        "pluginregistration.Registration",
        {"GetInfo": grpc.unary_unary_rpc_method_handler(lambda *_: info),
         "NotifyRegistrationStatus": grpc.unary_unary_rpc_method_handler(lambda *_: b"")})])
    with contextlib.suppress(FileNotFoundError):
        os.unlink(SOCKET)
    server.add_insecure_port(f"unix://{SOCKET}")
    signal.signal(signal.SIGTERM, lambda *_: server.stop(0))
    server.start()
    server.wait_for_termination()
