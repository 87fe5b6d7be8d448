"""Wraps a traced function in one JAX op. The farm compiles it when JAX lowers it, once the device is known."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.extend.core
from jax.extend import source_info_util
from jax.interpreters import mlir

from hlofarm._artifact import load_artifact
from hlofarm._compile import Options, compile_model
from hlofarm._devices import check_closed_over, check_lowering_for_one_device
from hlofarm._errors import CompileError
from hlofarm._jax_call import call_in_jax
from hlofarm._stages import for_hlofarm, lower_for, within_hlofarm
from hlofarm._weights import split_weights


@dataclass(frozen=True, eq=False)
class Request:
    """The function that one op stands for, and the options to compile it with."""

    name: str
    jaxpr: Any
    donated: tuple[int, ...]
    options: Options

    def evaluate(self, *arrays: Any) -> Any:
        return jax.core.eval_jaxpr(self.jaxpr, (), *arrays)

    def __repr__(self) -> str:
        return self.name


def lower_request(context: Any, *operands: Any, request: Request, platform: str) -> Any:
    def evaluate(*arrays: Any) -> Any:
        return request.evaluate(*arrays)

    if for_hlofarm.get():
        return mlir.lower_fun(evaluate, multiple_results=True)(context, *operands)
    check_lowering_for_one_device(context, request.name)
    traced = jax.jit(evaluate, donate_argnums=request.donated, keep_unused=True).trace(*context.avals_in)
    source = split_weights(lower_for(traced, platform))
    data, _ = compile_model(source, request.name, {"target": platform, **request.options})
    artifact = load_artifact(data)
    return mlir.lower_fun(lambda *arrays: call_in_jax(artifact, arrays), multiple_results=True)(context, *operands)


farm_call = jax.extend.core.Primitive("hlofarm")
farm_call.multiple_results = True
farm_call.def_abstract_eval(lambda *_, request: [result.aval for result in request.jaxpr.outvars])
# With jax.disable_jit the op is called outside any trace.
farm_call.def_impl(lambda *arrays, request: request.evaluate(*arrays))
for each in ("cpu", "cuda"):
    mlir.register_lowering(farm_call, functools.partial(lower_request, platform=each), platform=each)


def refuse_effects(jaxpr: Any, name: str) -> None:
    """Raises an error for a side effect. JAX assumes that the op is pure, and would silently drop the effect."""
    for equation in jaxpr.eqns:
        if equation.effects:
            what = f"`{equation.primitive}` has a side effect, such as printing or a Ref, which an artifact cannot have"
            if location := re.match(r"(.+?):(\d+)[: ]", source_info_util.summarize(equation.source_info)):
                raise CompileError(f"{location[1]}:{location[2]}: {what}", location[1], int(location[2]))
            raise CompileError(f"{name}: {what}")


def uses_rng(jaxpr: Any) -> bool:
    here = any(equation.primitive is jax.lax.rng_uniform_p for equation in jaxpr.eqns)
    return here or any(map(uses_rng, jax.extend.core.subjaxprs(jaxpr)))


def call_on_farm(
    function: Callable[..., Any], arrays: Sequence[Any], name: str, options: Options, donated: Sequence[int] = ()
) -> Any:
    """Replaces `function(*arrays)` in a trace. Under `jax.grad` or `jax.vmap`, the transformed function is compiled."""
    closed, shapes = within_hlofarm(lambda: jax.make_jaxpr(function, return_shape=True)(*arrays))
    refuse_effects(closed.jaxpr, name)
    check_closed_over(closed)
    # Closed-over arrays become arguments, because they may be tracers, and so that new values need no new compile.
    jaxpr = closed.jaxpr.replace(constvars=(), invars=(*closed.jaxpr.constvars, *closed.jaxpr.invars))
    request = Request(name, jaxpr, tuple(len(closed.consts) + index for index in donated), options)

    def batch(size: int, is_batched: Sequence[bool], *operands: Any) -> Any:
        mapped = jax.vmap(request.evaluate, tuple(0 if each else None for each in is_batched), axis_size=size)
        results = call_on_farm(mapped, operands, name, options)
        return results, [True] * len(results)

    def pull_back(operands: Any, cotangents: Any) -> Any:
        return jax.vjp(request.evaluate, *operands)[1](cotangents)

    batchable = jax.custom_batching.custom_vmap(lambda *operands: farm_call.bind(*operands, request=request))
    batchable.def_vmap(batch)
    call = jax.custom_vjp(batchable)
    if uses_rng(jaxpr):
        # Repeating the forward pass would draw other numbers, so it keeps what the backward pass needs.
        call.defvjp(
            lambda *operands: call_on_farm(functools.partial(jax.vjp, request.evaluate), operands, name, options),
            lambda *kept: call_on_farm(lambda backward, cotangents: backward(cotangents), kept, name, options),
        )
    else:
        call.defvjp(
            lambda *operands: (call(*operands), operands),
            lambda operands, cotangents: call_on_farm(pull_back, (operands, cotangents), name, options),
        )
    return jax.tree.structure(shapes).unflatten(call(*closed.consts, *jax.tree.leaves(arrays)))
