"""What the driver's port gives to a peer that is not one of its agents."""

import os
import shutil
import subprocess
from pathlib import Path

import counting
import msgpack
import zmq
from slurm import Allocation, finish, processes, slurm
from zmq.utils.monitor import recv_monitor_message

PORT = 17100


def overhear_invitations(folder):
    """A PATH whose srun keeps a copy of what the driver tells its agent."""
    (folder / "srun").write_text(f'#!/bin/sh\ntee invitation.$$ | {shutil.which("srun")} "$@"\n')
    (folder / "srun").chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def knock(driver_key):
    """How the handshake ends, and whether any message comes. No key means no CURVE."""
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger = 0
        if driver_key:
            socket.curve_serverkey = driver_key
            socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
        ends = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH
        with socket.get_monitor_socket(ends | zmq.EVENT_DISCONNECTED) as monitor:
            socket.connect(f"tcp://127.0.0.1:{PORT}")
            socket.send(b"hello")
            assert monitor.poll(60_000)
            end = recv_monitor_message(monitor)["event"]
            socket.disable_monitor()
        return end, bool(socket.poll(0))


def corral_listens_on():
    lines = slurm("ss", "--no-header", "--listening", "--tcp", "--numeric", "--processes")
    return [line.split()[3] for line in lines.splitlines() if "corral" in line]


def test_a_peer_with_the_wrong_key_gets_nothing(folder):
    variables = {"PATH": overhear_invitations(folder), "CORRAL_PORT": str(PORT)}
    driver = Allocation().start("corral", "run", *counting.arguments(every=0), **variables)
    counting.until_all("iterations > 0")
    assert corral_listens_on() == [f"*:{PORT}"]
    invitation = next(folder.glob("invitation.*")).read_bytes().partition(b"\n")[2]
    key = msgpack.unpackb(invitation)[1].encode()

    assert knock(key) == (zmq.EVENT_HANDSHAKE_FAILED_AUTH, False)
    assert knock(zmq.curve_keypair()[0]) == (zmq.EVENT_DISCONNECTED, False)
    assert knock(None) == (zmq.EVENT_DISCONNECTED, False)
    for part in "cmdline", "environ":
        assert processes(lambda process, part=part: key in (process / part).read_bytes()) == []

    counting.let_finish()
    assert finish(driver) == 0
    counting.assert_no_state_or_retry_was_lost()


def test_outside_a_job_no_port_opens():
    Path("look.sh").write_text("ss -Hatnp > sockets; echo 'corral: {\"score\": 1}'")
    Path("study.yaml").write_text("command: [sh, look.sh]\nmetric: score\nmode: min\n")
    subprocess.run(["corral", "run", "study.yaml", "--simulate", "1"], check=True)
    assert "slurmctld" in Path("sockets").read_text()
    assert "corral" not in Path("sockets").read_text()
