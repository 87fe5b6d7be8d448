import gc
import inspect
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlofarm


def random(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape, "f"))


def check_close(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert jax.typeof(ours) == jax.typeof(theirs)
        assert ours.devices() == theirs.devices()
        np.testing.assert_allclose(np.asarray(ours, "d"), np.asarray(theirs, "d"), rtol=1e-4, atol=1e-4)


@pytest.fixture
def compiles(monkeypatch):
    """Collects the names of the functions that are sent to the compiler."""
    names, real = [], hlofarm._farm_call.compile_model
    monkeypatch.setattr(hlofarm._farm_call, "compile_model", lambda *all: names.append(all[1]) or real(*all))
    return names


def test_pytrees_keywords_and_types_are_as_in_jax(target):
    def f(layer, x, unused, *, scale):
        y = jnp.tanh(x @ layer["w"] + layer["b"][0]) * scale
        return {"y": y, "rest": (y.astype(jnp.bfloat16) > 0, x, None, scale + 1, jnp.zeros((0, 3), jnp.int8))}

    arguments = ({"w": random(8, 4), "b": [random(4)]}, np.ones((2, 8), "f"), random(3))
    check_close(hlofarm.jit(f)(*arguments, scale=2.0), jax.jit(f)(*arguments, scale=2.0))


@pytest.mark.parametrize("shape", [(3, 5), (4, 6)])
def test_4_bit_arrays_are_arguments_and_results(target, shape):
    def f(x):
        return x.astype("f") * 2, (x.astype("b") + 8).astype(jnp.uint4)

    x = jnp.asarray(np.arange(np.prod(shape)).reshape(shape) % 16 - 8, jnp.int4)
    check_close(hlofarm.jit(f)(x), f(x))


def test_each_signature_is_compiled_once(compiles):
    @hlofarm.jit(static_argnames="power")
    def raised(x, power):
        return x**power if power > 1 else x

    for _ in range(2):
        assert raised(jnp.full(3, 2, "f"), 3).tolist() == [8] * 3
        assert raised(jnp.full(3, 3, "f"), 3).tolist() == [27] * 3
        assert raised(jnp.full(3, 2, "f"), 1).tolist() == [2] * 3
        assert raised(jnp.full(2, 2, "f"), 3).tolist() == [8] * 2
    assert compiles == ["raised"] * 3


def test_an_artifact_is_unloaded_with_the_last_program_that_calls_it(target):
    def loaded():
        # A collection evicts entries from JAX's caches, and only the next one frees what they held.
        while gc.collect():
            pass
        return len(hlofarm._artifact.by_name)

    before = loaded()
    kept = jax.jit(hlofarm.jit(lambda x: x * 11)).lower(1.0).compile()
    results = [hlofarm.jit(lambda x, step=step: x + step)(0.25) for step in range(3)]
    assert loaded() == before + 1
    assert [kept(2.0), *results] == [22, 0.25, 1.25, 2.25]
    del kept
    assert loaded() == before


def test_jax_compiles_only_a_custom_call(target):
    text = jax.jit(hlofarm.jit(jnp.tanh)).lower(random(4)).as_text()
    assert f"custom_call @hlofarm_{target}" in text
    assert "stablehlo.tanh" not in text


def test_a_donated_argument_is_updated_in_place(target):
    step = hlofarm.jit(lambda kept, state: state + kept, donate_argnums=1)
    kept, state = jnp.ones(1000), jnp.ones(1000) * 2
    address = state.block_until_ready().unsafe_buffer_pointer()
    result = step(kept, state)
    assert result.unsafe_buffer_pointer() == address
    assert state.is_deleted()
    assert (kept.tolist(), result.tolist()) == ([1] * 1000, [3] * 1000)


@pytest.mark.parametrize("backend", [None, "llvm", "onednn", "xnnpack", "cudnn"])
def test_buffers_may_move_between_calls(target, backend):
    if backend in {"cpu": ["cudnn"], "cuda": ["onednn", "xnnpack"]}[target]:
        pytest.skip("that back end is for the other device")

    def f(x, w, b, filters):
        y = jax.nn.relu(x.reshape(-1, 16) @ w + b).reshape(x.shape)
        y = jax.lax.conv_general_dilated(y, filters, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")) / 9
        y = jnp.einsum("bqhd,bkhd->bhqk", x, x) / 16 + y[..., :6]
        y = jax.lax.fori_loop(0, 5, lambda _, y: jnp.sin(y) + b[0], y)
        y = jax.lax.while_loop(lambda y: jnp.abs(y).max() < 9, lambda y: 2 * y, y)
        return jax.lax.cond(b[0] > 0, jnp.negative, jnp.tanh, y)

    ours, theirs = hlofarm.jit(f, prefer=backend), jax.jit(f)
    shapes = [(6, 6, 6, 16), (16, 16), (16,), (3, 3, 16, 16)]
    sets = [[random(*shape, seed=seed) for shape in shapes] for seed in range(12)]
    for arguments in sets[:2] * 6 + sets + sets[:2] * 2:
        np.testing.assert_allclose(ours(*arguments), theirs(*arguments), rtol=1e-2, atol=1e-2)


def test_calls_are_ordered_with_jax_s_own_work(target):
    slow = jax.jit(lambda x, i: (x @ x @ x) * 0 + i)
    double = hlofarm.jit(lambda x: x @ jnp.eye(len(x)) * 2)
    x = jnp.ones((4096, 4096) if target == "cuda" else (64, 64))
    sums = [(double(slow(x, i)) + 1).min() for i in range(20)]
    assert [float(each) for each in sums] == [2 * i + 1 for i in range(20)]


def test_random_keys_pass_in_and_out(target):
    def draw(key):
        key, used = jax.random.split(key)
        return key, jax.random.uniform(used, (5,))

    (key, ours), (expected_key, theirs) = hlofarm.jit(draw)(jax.random.key(1)), draw(jax.random.key(1))
    assert key == expected_key
    check_close(ours, theirs)
    assert hlofarm.jit(draw).lower(key).compile(target=target)(key)[0] == draw(key)[0]


def test_an_inner_jit_joins_the_outer_program(compiles):
    inner = hlofarm.jit(lambda x: jnp.sin(x).sum())
    between = jax.jit(lambda x: inner(x) * 2)
    x = random(4)
    between(x)
    compiles.clear()

    def outer(x):
        return jax.grad(inner)(x) + between(x)

    check_close(hlofarm.jit(outer)(x), jnp.cos(x) + 2 * jnp.sin(x).sum())
    assert compiles == ["outer"]


def test_grad_and_vmap_apply_from_outside(target):
    def f(w, x, index):
        return jnp.tanh(x @ w)[index], x.argmax()

    w, xs = random(4, 3), random(5, 4)
    for transform in (
        lambda f: jax.value_and_grad(f, has_aux=True)(w, xs[0], 1),
        lambda f: jax.vmap(jax.grad(f, has_aux=True), (None, 0, None))(w, xs, 1),
    ):
        check_close(transform(hlofarm.jit(f)), transform(f))


def test_a_function_may_close_over_arrays_and_tracers():
    table = random(50)
    outer = jax.jit(lambda y: hlofarm.jit(lambda x: x * table + y)(table))
    check_close(outer(1.0), table * table + 1)


def test_a_method_takes_its_object():
    class Scaler:
        factor = 3

        @hlofarm.jit(static_argnums=0)
        def scale(self, x):
            """Scales."""
            return x * self.factor

    assert Scaler().scale(2) == 6
    assert Scaler.scale.__doc__ == "Scales."


def test_subnormal_numbers_survive_jax_s_threads():
    tiny = jax.device_put(np.full(4, 1e-40, "f"), jax.devices("cpu")[0])
    np.testing.assert_array_equal(hlofarm.jit(lambda x: x + x)(tiny), np.asarray(tiny) * 2)


def test_threads_share_a_function(target):
    f = hlofarm.jit(lambda x: (x @ x) @ x)
    xs = [jax.device_put(jnp.eye(64) * i, jax.devices(target)[0]) for i in range(64)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda x: float(f(x)[5, 5]), xs)) == [i**3 for i in range(64)]


def test_a_refusal_names_the_user_s_line():
    def undeclared(x):
        return jax.ffi.ffi_call("my_kernel", x)(x + x.T)

    with (
        jax.default_device(jax.devices("cpu")[0]),
        pytest.raises(hlofarm.CompileError, match="not supported") as caught,
    ):
        hlofarm.jit(undeclared)(random(3, 3))
    line = inspect.getsourcelines(undeclared)[1] + 1
    assert (caught.value.filename, caught.value.lineno) == (__file__, line)
    assert str(caught.value).startswith(f"{__file__}:{line}: ")


def test_a_side_effect_is_refused_and_not_dropped():
    def noisy(x):
        jax.debug.print("{}", x)

    with pytest.raises(hlofarm.CompileError, match="side effect") as caught:
        hlofarm.jit(noisy)(1)
    assert (caught.value.filename, caught.value.lineno) == (__file__, noisy.__code__.co_firstlineno + 1)


def test_wrong_options_are_named():
    with pytest.raises(TypeError, match="no option 'in_shardings'"):
        hlofarm.jit(abs, in_shardings=None)
    with pytest.raises(ValueError, match="--tune: hard not in"):
        hlofarm.jit(abs, tune="hard")(1.0)


def test_every_compile_option_of_the_program_is_a_keyword():
    lowered = hlofarm.jit(jnp.negative).lower(1.0)
    assert lowered.compile(target="cpu", library_fusion=["dot", "reduce"])(1.0) == -1
    with pytest.raises(ValueError, match="sort"):
        lowered.compile(library_fusion="sort")


def test_the_training_example_follows_jax(target, check_training):
    check_training()


def test_an_error_inside_a_function_of_jax_names_the_source_as_it_is_spelt(tmp_path):
    path = str(tmp_path / "dé 模" / "m.py")
    scope = {"jax": jax}
    refused = "jax.scipy.linalg.eigh_tridiagonal(a[0], a[1, 1:], eigvals_only=False, key=jax.random.key(0))"
    exec(compile(f"def f(a):\n    return {refused}\n", path, "exec"), scope)  # noqa: S102
    with pytest.raises(hlofarm.CompileError) as raised:
        hlofarm.jit(scope["f"])(np.eye(3, dtype="f"))
    assert str(raised.value).startswith(f"{path}:2: ")


@pytest.mark.filterwarnings("error:hlofarm loaded")
def test_a_tuned_model_is_not_stale_in_the_process_that_asked_for_it(target):
    def model(x, w, v):
        return jax.nn.relu(jax.lax.conv(x, w, (1,), "SAME").reshape(8, -1) @ v)

    x, w, v = (jax.numpy.ones(shape) / 8 for shape in ((8, 8, 64), (8, 8, 33), (512, 64)))
    np.testing.assert_allclose(hlofarm.jit(model, tune="fast")(x, w, v), model(x, w, v), rtol=1e-4)
