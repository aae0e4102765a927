"""Runs a command against a real Ray cluster of two nodes on loopback, and kills one of its workers on the way.

Start it in a network namespace of its own: Ray looks for cloud services, and must find only loopback.
"""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from support import COMMAND

RAY = [str(Path(sys.executable).with_name("ray")), "start", "--block", "--num-cpus=1", "--node-ip-address=127.0.0.1"]
ENVIRONMENT = os.environ | {
    "RAY_AUTH_TOKEN": secrets.token_hex(),
    "RAY_USAGE_STATS_ENABLED": "0",
}


class Cluster:
    def __init__(self, address, nodes):
        self.address, self.nodes = address, nodes

    def run_and_kill_a_worker(self, *arguments):
        with subprocess.Popen([*COMMAND, *map(str, arguments)], env=ENVIRONMENT) as study:
            killed = False
            while study.poll() is None and not killed:
                time.sleep(0.2)
                for process in psutil.Process(self.nodes[1].pid).children(recursive=True):
                    with suppress(psutil.Error):
                        if "ray::_run_with_files" in " ".join(process.cmdline()):
                            process.kill()
                            killed = True
        assert study.returncode == 0
        assert killed


@contextmanager
def two_nodes(folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address, nodes = f"127.0.0.1:{port}", []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:  # its sockets need short paths
        head = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={short}"]
        try:
            for name, arguments in (("head", head), ("second", [f"--address={address}"])):
                (folder / name).mkdir()
                log = folder / f"{name}.log"
                with log.open("w") as output:
                    command = [*RAY, "--object-store-memory=200000000", *arguments]
                    nodes.append(
                        subprocess.Popen(
                            command,
                            cwd=folder / name,
                            env=ENVIRONMENT | {"PYTHONUNBUFFERED": "1"},
                            stdout=output,
                            stderr=output,
                        )
                    )
                deadline = time.monotonic() + 120
                while "runtime started" not in log.read_text():
                    assert nodes[-1].poll() is None, log.read_text()
                    assert time.monotonic() < deadline, log.read_text()
                    time.sleep(0.2)
            yield Cluster(address, nodes)
        finally:
            for node in nodes:
                with suppress(psutil.Error):
                    for process in [*psutil.Process(node.pid).children(recursive=True), node]:
                        with suppress(psutil.Error):
                            process.kill()
                node.wait()


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] == []
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with two_nodes(Path.cwd()) as cluster:
        cluster.run_and_kill_a_worker(*sys.argv[1:], "--ray", cluster.address)
