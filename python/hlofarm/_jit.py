import functools
from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from types import MethodType
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, cast, overload

import jax

from hlofarm._compile import Options, check_compile_options
from hlofarm._devices import check_arguments_on_one_device, check_closed_over, check_one_device
from hlofarm._export import write_model
from hlofarm._farm_call import call_on_farm
from hlofarm._jax_call import as_stored
from hlofarm._stages import Lowered, default_target, for_hlofarm, within_hlofarm

P = ParamSpec("P")
R = TypeVar("R")


class JaxOptions(TypedDict, total=False):
    static_argnums: int | Sequence[int] | None
    static_argnames: str | Iterable[str] | None
    donate_argnums: int | Sequence[int] | None
    donate_argnames: str | Iterable[str] | None


class JitOptions(JaxOptions, Options, total=False):
    pass


def stored_arrays(arguments: Any) -> list[Any]:
    """Returns the arrays that an artifact takes for a traced call. Static arguments are left out."""
    return [as_stored(leaf) for leaf in jax.tree.leaves(arguments) if isinstance(leaf, jax.core.Tracer)]


class Jitted(Generic[P, R]):
    """The result of `hlofarm.jit`. JAX dispatches each call to a program whose only op is the artifact."""

    def __init__(self, function: Callable[P, R], options: JitOptions) -> None:
        if not callable(function):
            raise TypeError(f"hlofarm.jit takes a function, and was given {function!r}")
        functools.update_wrapper(self, function, updated=())
        for_jax: dict[str, Any] = {key: value for key, value in options.items() if key in JaxOptions.__annotations__}
        self._options = for_farm = cast(Options, {key: value for key, value in options.items() if key not in for_jax})
        name = getattr(function, "__name__", "the function")

        # Each wrapper has the function's signature, by which JAX matches the names and numbers of arguments.
        wraps = functools.wraps(function, updated=())
        self._plain = jax.jit(wraps(lambda *args, **kwargs: function(*args, **kwargs)), keep_unused=True, **for_jax)
        argument_reader = jax.jit(wraps(lambda *args, **kwargs: None), **for_jax)
        static = {key: value for key, value in for_jax.items() if key.startswith("static_")}
        self._inputs_of = jax.jit(wraps(lambda *args, **kwargs: stored_arrays((args, kwargs))), **static)

        def on_farm(*args: Any, **kwargs: Any) -> Any:
            check_arguments_on_one_device(args, kwargs)
            leaves, tree = jax.tree.flatten((args, kwargs))
            traced = [index for index, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer)]

            @wraps
            def of_arrays(*arrays: Any) -> R:
                given = dict(zip(traced, arrays, strict=True))
                args, kwargs = tree.unflatten(given.get(index, leaf) for index, leaf in enumerate(leaves))
                return function(*args, **kwargs)

            infos = jax.tree.leaves(argument_reader.trace(*args, **kwargs).args_info)
            donated = [index for index, info in enumerate(infos) if info.donated]
            return call_on_farm(of_arrays, [leaves[index] for index in traced], name, for_farm, donated)

        self._on_farm = jax.jit(wraps(on_farm), **for_jax)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = (self._plain if for_hlofarm.get() else self._on_farm)(*args, **kwargs)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., R]:
        return self if instance is None else MethodType(self, instance)

    def lower(self, *args: Any, **kwargs: Any) -> Lowered:
        """Traces the function. An array may be given as its `jax.ShapeDtypeStruct`."""
        check_arguments_on_one_device(args, kwargs)
        traced = within_hlofarm(lambda: self._plain.trace(*args, **kwargs))
        check_closed_over(traced.jaxpr)
        return Lowered(traced, self._options)

    def export(
        self, model: str | PathLike[str], inputs: str | PathLike[str], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Writes the function as StableHLO for `hlofarm compile`, and the arguments as a .npz for `hlofarm run`."""
        source = self.lower(*args, **kwargs)._source(self._options.get("target") or default_target())
        write_model(source, self._inputs_of(*args, **kwargs), model, inputs)


@overload
def jit(function: Callable[P, R], /, **options: Unpack[JitOptions]) -> Jitted[P, R]: ...
@overload
def jit(**options: Unpack[JitOptions]) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Unpack[JitOptions]) -> Any:
    """Replaces `jax.jit`: the farm compiles the function once for each signature, and hlofarm's runtime runs it.

    It takes JAX's options for static and donated arguments, and those of `hlofarm.Options`.
    """
    for name in ("in_shardings", "out_shardings"):
        check_one_device(options.get(name), name)
    check_compile_options(options, JitOptions.__annotations__)
    return functools.partial(jit, **options) if function is None else Jitted(function, options)
