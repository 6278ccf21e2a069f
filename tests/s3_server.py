"""A real S3 server on loopback, which checks secrets, behind a relay that can be cut."""

import json
import os
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

from tests import processes


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


@contextmanager
def seaweed(folder):
    """Yields the port of its S3 gateway."""
    credentials = {
        "accessKey": os.environ["AWS_ACCESS_KEY_ID"],
        "secretKey": os.environ["AWS_SECRET_ACCESS_KEY"],
    }
    identity = {"name": "tests", "credentials": [credentials], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{grpc}" for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    options = (
        "-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=50"
    )
    command = [
        "weed",
        "server",
        f"-dir={folder}",
        *options.split(),
        "-s3",
        "-s3.config=s3.json",
        "-s3.port.iceberg=0",
    ]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            [*command, *(f"-{name}={port}" for name, port in ports.items())],
            cwd=folder,
            stdout=log,
            stderr=log,
        )
    try:
        processes.wait_until(lambda: _answers(ports["s3.port"]), seconds=90, every=0.2)
        yield ports["s3.port"]
    finally:
        server.kill()
        server.wait()


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Relay:
    """While `down` is set it drops every connection, as a network fault would."""

    def __init__(self, port):
        self.down, self.dropped, self._target = threading.Event(), 0, port
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._target))
                for pair in ((client, server), (server, client)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with source, suppress(OSError):
            while chunk := source.recv(1 << 16):
                if self.down.is_set():
                    self.dropped += 1
                    break
                sink.sendall(chunk)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
