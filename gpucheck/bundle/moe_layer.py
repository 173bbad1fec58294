"""Runs decode steps through MoE layers in PyTorch, and prints how long they took as JSON.

Usage: moe_layer.py eager|graph STEPS [PROFILE]. With PROFILE, the PyTorch profiler watches the
steps and writes its trace there.

Or, under a paused trace: moe_layer.py windows STEPS MOEPROBE. It replays the graph STEPS times in
each of two windows, and also outside them.
"""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

LAYERS, EXPERTS, TOP_K, TOKENS, HIDDEN, FFN = 8, 32, 4, 4, 1024, 512
WARM_UP_STEPS = 20


def make_step(device: str, dtype: Any) -> Callable[[], Any]:
    """No shape depends on the routing, so a graph can hold the step."""
    torch.manual_seed(0)

    def weights(*shape: int) -> Any:
        return torch.randn(*shape, device=device, dtype=dtype) / shape[-2] ** 0.5

    gate = weights(HIDDEN, EXPERTS)
    up, down = weights(EXPERTS, HIDDEN, FFN), weights(EXPERTS, FFN, HIDDEN)
    tokens = weights(TOKENS, HIDDEN)

    def step() -> Any:
        hidden = tokens
        for _ in range(LAYERS):
            normed = torch.nn.functional.layer_norm(hidden, (HIDDEN,))
            shares, experts = (normed @ gate).softmax(-1).topk(TOP_K)
            chosen = experts.flatten()
            rows = normed[:, None].expand(-1, TOP_K, -1).reshape(-1, 1, HIDDEN)
            inner = torch.nn.functional.silu(rows @ up.index_select(0, chosen))
            outputs = (inner @ down.index_select(0, chosen)).view(TOKENS, TOP_K, HIDDEN)
            hidden = hidden + (outputs * shares[..., None]).sum(1)
        return hidden

    return step


def captured(step: Callable[[], Any]) -> Callable[[], Any]:
    with torch.cuda.stream(torch.cuda.Stream()):  # Libraries set themselves up outside a capture.
        step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()

    def replay(_owner_of_weights: object = step) -> None:  # A graph holds only their addresses.
        graph.replay()

    return replay


def time_ns(step: Callable[[], Any], steps: int) -> int:
    torch.cuda.synchronize()
    start = time.perf_counter_ns()
    for _ in range(steps):
        step()
    torch.cuda.synchronize()
    return time.perf_counter_ns() - start


def replay_in_windows(steps: str, moeprobe: str) -> None:
    step = make_step("cuda", torch.float16)
    torch.cuda.synchronize()
    step = captured(step)
    for verb in ("start", "stop", "start", "stop"):
        time_ns(step, int(steps))
        subprocess.run([moeprobe, "trace", verb], check=True)
    time_ns(step, int(steps))


def main(mode: str, steps: str, profile: str = "") -> None:
    step = make_step("cuda", torch.float16)
    torch.cuda.synchronize()
    if mode == "graph":
        step = captured(step)
    time_ns(step, WARM_UP_STEPS)
    with contextlib.ExitStack() as stack:
        profiler = stack.enter_context(torch.profiler.profile()) if profile else None
        wall_ns = time_ns(step, int(steps))
    if profiler is not None:
        profiler.export_chrome_trace(profile)
    print(json.dumps({"wall_ns": wall_ns}))


if __name__ == "__main__":
    with torch.no_grad():
        if sys.argv[1] == "windows":
            replay_in_windows(*sys.argv[2:])
        else:
            main(*sys.argv[1:])
