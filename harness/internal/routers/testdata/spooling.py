"""Writes passes straight to the hook's spool, which needs no PyTorch."""

import base64
import multiprocessing
import os
import signal
import struct
import sys
import time

from moeprobe_hook import FOLDER, spool


def write(passes: int) -> None:
    ids = base64.b64encode(struct.pack("=2i", 1, 0)).decode()
    route = {"name": "layers.0", "experts": 2, "top_k": 2, "ids": ids}
    for _ in range(passes):
        spool.write_pass({"start_ns": time.monotonic_ns(), "tokens": 1, "routes": [route]})


def write_and_die(passes: int) -> None:
    write(passes)
    os.kill(os.getpid(), signal.SIGKILL)


def workers() -> None:
    write(5)
    fork, spawn = multiprocessing.get_context("fork"), multiprocessing.get_context("spawn")
    children = [
        fork.Process(target=write, args=(10,)),
        spawn.Process(target=write, args=(10,)),
        fork.Process(target=write_and_die, args=(10,)),
    ]
    for child in children:
        child.start()
    write(5)
    for child in children:
        child.join()


def flood() -> None:
    spool.SEGMENT_BYTES = 1000
    write(1000)


def paced() -> None:
    spool.SEGMENT_BYTES = 1000
    for _ in range(10):
        write(20)
        while len(os.listdir(os.path.join(FOLDER, "spool"))) > 1:
            time.sleep(0.005)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
