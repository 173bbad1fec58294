"""Drives packages that have the names and call signatures of vLLM and SGLang around their routers."""

import importlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

FORWARD_CONTEXT = """
import contextlib
@contextlib.contextmanager
def set_forward_context(attn_metadata, vllm_config, cudagraph_runtime_mode=None):
    yield
"""
PARALLEL_STATE = """
import types
rank = 0
def get_tensor_model_parallel_rank(): return rank
def get_pp_group(): return types.SimpleNamespace(is_first_rank=True)
"""
BASE_ROUTER = """
class BaseRouter:
    def __init__(self, top_k): self.top_k = top_k
    def select_experts(self, hidden_states, router_logits):
        weights, ids = self._compute_routing(hidden_states, router_logits, None)
        return weights, ids.add_(100)  # as if mapped to replicas
class Plain(BaseRouter):
    def _compute_routing(self, hidden_states, router_logits, indices_type):
        return router_logits.topk(self.top_k)
class Derived(Plain):
    def _compute_routing(self, hidden_states, router_logits, indices_type):
        return super()._compute_routing(hidden_states, router_logits, indices_type)
class Zeros(BaseRouter):
    def _compute_routing(self, hidden_states, router_logits, indices_type):
        weights, ids = router_logits.topk(self.top_k)
        return weights, ids * 0
"""
GPU_RUNNER = """
class GPUModelRunner:
    def _dummy_run(self, run): run()
"""
OLD_LAYER = """
class FusedMoE:
    layer_name, top_k, enable_eplb = "model.layers.4.mlp.experts", 2, False
    @staticmethod
    def select_experts(hidden_states, router_logits, top_k):
        return router_logits.topk(top_k)
    def forward_impl(self, hidden_states, router_logits):
        FusedMoE.select_experts(hidden_states=hidden_states, router_logits=router_logits, top_k=2)
"""
TOP_K = """
import types, torch
def _post_process_topk_ids(topk_ids): return topk_ids.add_(100)
class TopK(torch.nn.Module):
    topk_config = types.SimpleNamespace(top_k=3, num_fused_shared_experts=1)
    bypassed = False
    def forward(self, hidden_states, router_logits):
        if self.bypassed:
            return types.SimpleNamespace(router_logits=router_logits)
        shared = torch.full((len(router_logits), 1), router_logits.shape[1])
        ids = torch.cat([router_logits.topk(2).indices, shared], dim=1)
        return types.SimpleNamespace(topk_ids=_post_process_topk_ids(topk_ids=ids))
"""
MODEL_RUNNER = """
class ModelRunner:
    tp_rank, pp_rank, server_args = 0, 0, None
    def forward(self, forward_batch):
        self.model["layers"]["4"](None, forward_batch.logits)
"""

expected: list[dict[str, Any]] = []


def load(name: str, source: str) -> Any:
    path = Path(sys.argv[2], *name.split(".")).with_suffix(".py")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source)
    importlib.invalidate_caches()
    return importlib.import_module(name)


def logits(*, recorded: bool = False) -> Any:
    scores = torch.randn(3, 8)
    if recorded:
        rows = scores.argsort(descending=True)[:, :2].sort().values.tolist()
        expected.append({"layer": 4, "experts": 8, "rows": rows})
    return scores


def vllm_config(layer: Any) -> Any:
    layers = {"model.layers.4.self_attn.attn": object(), "model.layers.4.mlp.experts": layer}
    return SimpleNamespace(
        compilation_config=SimpleNamespace(static_forward_context=layers),
        parallel_config=SimpleNamespace(data_parallel_rank=0, data_parallel_size=1),
    )


def vllm() -> None:
    context = load("vllm.forward_context", FORWARD_CONTEXT).set_forward_context
    groups = load("vllm.distributed.parallel_state", PARALLEL_STATE)
    routers = load("vllm.model_executor.layers.fused_moe.router.base_router", BASE_ROUTER)
    runner = load("vllm.v1.worker.gpu_model_runner", GPU_RUNNER).GPUModelRunner()

    def run(router: Any, scores: Any, attention: Any = "metadata") -> None:
        with context(attention, vllm_config(SimpleNamespace(router=router))):
            router.select_experts(hidden_states=None, router_logits=scores)

    plain = routers.Plain(2)
    config = vllm_config(SimpleNamespace(router=plain))
    with context({}, config):
        pass
    with context({}, config, cudagraph_runtime_mode=SimpleNamespace(name="FULL")):
        pass
    run(plain, logits(), attention=None)
    runner._dummy_run(lambda: run(plain, logits()))
    run(plain, logits(recorded=True))
    run(routers.Derived(2), logits(recorded=True))
    run(routers.Zeros(2), logits())
    groups.rank = 1
    run(plain, logits())


def old_vllm() -> None:
    context = load("vllm.forward_context", FORWARD_CONTEXT).set_forward_context
    load("vllm.distributed.parallel_state", PARALLEL_STATE)
    layer = load("vllm.model_executor.layers.fused_moe.layer", OLD_LAYER).FusedMoE()
    for layer.enable_eplb in (False, True):
        with context({}, vllm_config(layer)):
            layer.forward_impl(None, logits(recorded=not layer.enable_eplb))


def sglang() -> None:
    router = load("sglang.srt.layers.moe.topk", TOP_K).TopK()
    runner = load("sglang.srt.model_executor.model_runner", MODEL_RUNNER).ModelRunner()
    runner.model = torch.nn.ModuleDict({"layers": torch.nn.ModuleDict({"4": router})})
    mode = SimpleNamespace(name="DECODE", is_idle=lambda: False)

    def run(scores: Any, tokens: int = 3) -> None:
        runner.forward(
            SimpleNamespace(forward_mode=mode, input_ids=torch.ones(tokens), logits=scores)
        )

    router(None, logits())
    run(logits(recorded=True))
    router.bypassed = True
    run(logits())
    router.bypassed = False
    run(logits(recorded=True), tokens=6)
    runner.tp_rank = 1
    run(logits())


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[2])
    globals()[sys.argv[1]]()
    print(json.dumps(expected))
