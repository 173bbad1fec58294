"""vLLM. A pass is one forward context.

Newer versions give each layer a router object, whose `_compute_routing` returns the logical ids.
Older ones call `FusedMoE.select_experts` from within the layer's `forward_impl`.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from . import passes, spool


class _Thread(threading.local):
    layer: Any = None
    choosing = False  # One router may build on another.
    has_chosen = False


_thread = _Thread()
_router_names: dict[int, str] = {}
_wrapped: set[type] = set()


def patch_passes(module: Any) -> None:
    original = module.set_forward_context
    signature = inspect.signature(original)

    @functools.wraps(original)
    @contextlib.contextmanager
    def set_forward_context(*args: Any, **kwargs: Any) -> Iterator[Any]:
        current, layers = None, 0
        given: dict[str, Any] = {}
        if spool.enabled and not passes.thread.inside:
            with passes.guard():
                given = signature.bind(*args, **kwargs).arguments
                layers = _name_routers(given["vllm_config"])
                current = (
                    _describe(given["attn_metadata"], given["vllm_config"]) if layers else None
                )
        with passes.running(current), original(*args, **kwargs) as context:
            yield context
        if current is None or current.routes or not spool.enabled:
            return
        if getattr(given.get("cudagraph_runtime_mode"), "name", "NONE") != "NONE":
            passes.hidden_by_graphs()
        elif not _thread.has_chosen:  # Otherwise this was the pass of a dense draft model.
            passes.hidden_by_kernel()

    module.set_forward_context = set_forward_context


def _name_routers(config: Any) -> int:
    """Returns the number of MoE layers."""
    count = 0
    for name, layer in config.compilation_config.static_forward_context.items():
        router = getattr(layer, "router", None)
        if router is not None:
            _router_names[id(router)] = name
        count += router is not None or hasattr(layer, "select_experts")
    return count


def _describe(attention: Any, config: Any) -> passes.Pass | None:
    if attention is None:  # It is measuring its memory or warming up.
        return None
    groups = sys.modules["vllm.distributed.parallel_state"]
    parallel = config.parallel_config
    # Tensor-parallel ranks route the same tokens, and data-parallel ones may gather each other's.
    if groups.get_tensor_model_parallel_rank() != 0 or parallel.data_parallel_rank != 0:
        return None
    if parallel.data_parallel_size > 1:
        passes.partial()
    if isinstance(attention, dict):
        attention = next(iter(attention.values()), None)
    return passes.Pass(
        phase="decode" if getattr(attention, "max_query_len", None) == 1 else "",
        counts_tokens=groups.get_pp_group().is_first_rank,
    )


def patch_dummy_runs(module: ModuleType) -> None:
    runner: Any = getattr(module, "GPUModelRunner", None)
    original = getattr(runner, "_dummy_run", None)
    if original is None:
        return

    @functools.wraps(original)
    def dummy_run(*args: Any, **kwargs: Any) -> Any:
        with passes.running(None):
            return original(*args, **kwargs)

    runner._dummy_run = dummy_run


def patch_routers(module: ModuleType) -> None:
    original = module.BaseRouter.__init__

    @functools.wraps(original)
    def initialise(router: Any, *args: Any, **kwargs: Any) -> None:
        original(router, *args, **kwargs)
        cls = type(router)
        if cls not in _wrapped:
            with passes.guard():
                _wrapped.add(cls)
                cls._compute_routing = _watch(cls._compute_routing, _identify_router)

    module.BaseRouter.__init__ = initialise


def _identify_router(given: dict[str, Any]) -> tuple[str, int] | None:
    name = _router_names.get(id(given["self"]))
    return None if name is None else (name, given["self"].top_k)


def patch_layer(module: ModuleType) -> None:
    cls: Any = getattr(module, "FusedMoE", None)
    if not hasattr(cls, "select_experts") or not hasattr(cls, "forward_impl"):
        return
    is_static = isinstance(inspect.getattr_static(cls, "select_experts"), staticmethod)
    select = _watch(cls.select_experts, _identify_layer)
    cls.select_experts = staticmethod(select) if is_static else select
    original = cls.forward_impl

    @functools.wraps(original)
    def forward_impl(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if not passes.compiling():
            _thread.layer = layer
        return original(layer, *args, **kwargs)

    cls.forward_impl = forward_impl


def _identify_layer(_: dict[str, Any]) -> tuple[str, int] | None:
    layer = _thread.layer
    if layer is not None and getattr(layer, "enable_eplb", False):
        passes.renumbered()
        return None
    return None if layer is None else (layer.layer_name, layer.top_k)


def _watch(
    select: Callable[..., Any], identify: Callable[[dict[str, Any]], tuple[str, int] | None]
) -> Callable[..., Any]:
    """Wraps a function that takes `router_logits` and returns the weights and then the ids."""
    signature = inspect.signature(select)

    @functools.wraps(select)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if passes.compiling() or _thread.choosing or not passes.wanted():
            return select(*args, **kwargs)
        _thread.choosing = _thread.has_chosen = True
        try:
            result = select(*args, **kwargs)
        finally:
            _thread.choosing = False
        with passes.guard():
            given = signature.bind(*args, **kwargs).arguments
            router = identify(given)
            if router is not None:
                name, top_k = router  # Any further columns are shared experts.
                passes.add(name, given["router_logits"].shape[-1], result[1][:, :top_k])
        return result

    return watched
