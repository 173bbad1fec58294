"""SGLang. A pass is one call of `ModelRunner.forward`, and a router is a `TopK` module."""

from __future__ import annotations

import functools
import threading
import weakref
from types import ModuleType
from typing import Any

from . import passes, spool


class _Thread(threading.local):
    logical_ids: Any = None


_thread = _Thread()
_names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_has_routers: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()


def patch_passes(module: ModuleType) -> None:
    original = module.ModelRunner.forward

    @functools.wraps(original)
    def forward(runner: Any, *args: Any, **kwargs: Any) -> Any:
        current = None
        if spool.enabled and not passes.thread.inside:
            with passes.guard():
                current = _describe(runner, args[0] if args else kwargs["forward_batch"])
        with passes.running(current):
            return original(runner, *args, **kwargs)

    module.ModelRunner.forward = forward


def _describe(runner: Any, batch: Any) -> passes.Pass | None:
    mode = batch.forward_mode
    # Tensor-parallel ranks route the same tokens, and a draft model is not the one being served.
    if _rank(runner, "tp_rank") != 0 or getattr(runner, "is_draft_worker", False) or mode.is_idle():
        return None
    if runner.model not in _has_routers:
        found = {m: path for path, m in runner.model.named_modules() if hasattr(m, "topk_config")}
        _names.update(found)
        _has_routers[runner.model] = bool(found)
    if not _has_routers[runner.model]:
        return None
    if getattr(runner.server_args, "enable_dp_attention", False):
        passes.partial()
    return passes.Pass(
        phase={"DECODE": "decode", "EXTEND": "prefill", "MIXED": "mixed"}.get(mode.name, ""),
        tokens=batch.input_ids.numel(),
        counts_tokens=_rank(runner, "pp_rank") == 0,
    )


def _rank(runner: Any, name: str) -> int:
    """Newer runners keep their ranks in a parallel state, `ps`."""
    return int(getattr(runner if hasattr(runner, name) else runner.ps, name))


def patch_routers(module: Any) -> None:
    original = module.TopK.__call__

    def call(router: Any, *args: Any, **kwargs: Any) -> Any:
        if passes.compiling() or not passes.wanted() or router not in _names:
            return original(router, *args, **kwargs)
        _thread.logical_ids = None
        output = original(router, *args, **kwargs)
        with passes.guard():
            logits = args[1] if len(args) > 1 else kwargs["router_logits"]
            _record(router, logits, output, kwargs.get("expert_location_dispatch_info") is not None)
        return output

    module.TopK.__call__ = call
    if hasattr(module, "_post_process_topk_ids"):
        _patch_renumbering(module)


def _patch_renumbering(module: Any) -> None:
    """Keeps the ids as they are before the experts are mapped to their replicas and ranks."""
    original = module._post_process_topk_ids

    @functools.wraps(original)
    def post_process(*args: Any, **kwargs: Any) -> Any:
        if not passes.compiling() and passes.wanted():
            with passes.guard():
                _thread.logical_ids = (args[0] if args else kwargs["topk_ids"]).clone()
        return original(*args, **kwargs)

    module._post_process_topk_ids = post_process


def _record(router: Any, logits: Any, output: Any, has_replicas: bool) -> None:
    ids = _thread.logical_ids
    if ids is None and has_replicas:
        passes.renumbered()
        return
    if ids is None:
        ids = getattr(output, "topk_ids", None)
    if ids is None:
        passes.hidden_by_kernel()
        return
    config = router.topk_config
    routed = config.top_k - config.num_fused_shared_experts
    passes.add(_names[router], logits.shape[-1], ids[:, :routed])
