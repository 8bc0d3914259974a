"""Real NATS servers on loopback, run from the configs that `ops/nats` ships."""

import asyncio
import os
import signal
import subprocess
from pathlib import Path

import nats

from tests.support.ports import free_port
from tests.support.seat import Seat
from tests.support.tmux import Tmux
from tests.support.tools import CHECKOUT, tool
from tests.support.waiting import until

PASSWORD = "pa55word"


class Node:
    def __init__(self, folder, config, **env):
        self.folder, self.port, self.process = Path(folder), free_port(), None
        self.folder.mkdir(parents=True)
        self.url, self.name = f"nats://127.0.0.1:{self.port}", self.folder.name
        (self.folder / "nats.conf").write_text(config)
        values = {"NATS_NAME": self.name, "NATS_LISTEN": f"127.0.0.1:{self.port}", "NATS_STORE": self.folder / "store"}
        self.env = {name: f'"{value}"' for name, value in (values | {"NATS_PASSWORD": PASSWORD} | env).items()}

    def start(self):
        with (self.folder / "log").open("w") as log:
            argv = [tool("nats-server"), "-c", self.folder / "nats.conf"]
            self.process = subprocess.Popen(argv, env=self.env, stdout=log, stderr=log)
        until(self._is_up, "nats-server to start")

    def kill(self):
        if self.process:
            os.kill(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def _is_up(self):
        log = (self.folder / "log").read_text()
        assert self.process.poll() is None, log
        return "Server is ready" in log


class Team:
    """NATS, and the seats that join it, each with its own tmux server."""

    def __init__(self, folder):
        self.folder, self.nodes, self.seats = Path(folder), [], []

    def one_node(self, more="", config=None):
        self.nodes = [Node(self.folder / "n1", f"{config or _shipped('one-node.conf')}\n{more}")]
        self.nodes[0].start()
        return self

    def three_nodes(self):
        peers = [f"127.0.0.1:{free_port()}" for _ in range(3)]
        routes = {f"NATS_ROUTE_{n}": f"nats://peer:{PASSWORD}@{peer}" for n, peer in enumerate(peers, 1)}
        for number, peer in enumerate(peers, 1):
            env = routes | {"NATS_PEER_LISTEN": peer, "NATS_PEER_PASSWORD": PASSWORD}
            self.nodes.append(Node(self.folder / f"n{number}", _shipped("three-nodes.conf"), **env))
            self.nodes[-1].start()
        return self

    def receiver(self, name, **cluster):
        """A seat that works on no repository."""
        seat = Seat(self.folder / name, Tmux())
        self.seats.append(seat)
        (seat.home / "nats-secret").write_text(f"{PASSWORD}\n")
        url = ",".join(node.url for node in self.nodes)
        seat.configure(cluster={"url": url, "seat": name, "user": "router", "secret_file": "nats-secret"} | cluster)
        return seat

    def worker(self, name, checkout=True, **routing):
        seat = self.receiver(name)
        repo = {"forge": "github", "name": "octo/repo"} | ({"checkout": str(seat.work)} if checkout else {})
        seat.configure(repos=[repo], routing={"spawn": "labeled"} | routing)
        return seat

    def serve(self, *seats):
        """Returns once each has joined, and follows its repositories."""
        before = [len(seat.log) for seat in seats]
        for seat in seats:
            seat.serve()
        for seat, start in zip(seats, before, strict=True):
            sign = "following" if seat.config.get("repos") else "joined the cluster"
            until(lambda: sign in seat.log[start:], f"{seat.folder.name} to join", 90)  # noqa: B023

    def jetstream(self, work):
        """The result of `await work(js)`, through a node that is up."""

        async def run():
            url = next(node.url for node in self.nodes if node.process)
            async with await nats.connect(url, user="router", password=PASSWORD, allow_reconnect=False) as client:
                return await work(client.jetstream())

        return asyncio.run(run())

    def close(self):
        for seat in self.seats:
            seat.close()
            seat.tmux.stop()
        for node in self.nodes:
            node.kill()


def _shipped(name):
    return (CHECKOUT / "ops/nats" / name).read_text()
