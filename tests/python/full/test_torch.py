import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest
import torch
import torchvision

import hlofarm
import hlofarm.torch
from hlofarm._program import PROGRAM


@pytest.fixture(autouse=True)
def exact_matmuls(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)


def layer_for(target, size=4):
    shape = jax.ShapeDtypeStruct((size, size), "f")
    return hlofarm.jit(lambda w, x: (x @ w, x.astype("bfloat16") + 1)).lower(shape, shape).compile(target=target)


def test_an_artifact_takes_tensors_of_any_strides_and_offset(target):
    w = torch.randn(17, device=target)[1:].reshape(4, 4)
    x = torch.randn(4, 4, device=target).T
    product, narrow = layer_for(target)(w, x)
    torch.testing.assert_close(product, x @ w)
    torch.testing.assert_close(narrow, x.bfloat16() + 1)
    with pytest.raises(TypeError, match=r"array 1 is torch.float64\[4, 4\]"):
        layer_for(target)(w, x.double())


def test_a_run_leaves_pytorch_s_threads_alone():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    layer_for("cpu")(torch.eye(4), torch.eye(4))
    assert torch.get_num_threads() == 1
    torch.set_num_threads(threads)


def test_an_artifact_is_one_op_under_torch_compile(target):
    op = hlofarm.torch.as_op(layer_for(target).executable)
    nodes = []

    def record(graph, _):
        nodes.extend(str(node.target) for node in graph.graph.nodes)
        return graph

    def around(w, x):
        return op(w + 1, x)[0].relu()

    w, x = torch.randn(2, 4, 4, device=target)
    for backend in (record, "aot_eager"):
        torch.testing.assert_close(torch.compile(around, fullgraph=True, backend=backend)(w, x), (x @ (w + 1)).relu())
    assert nodes.count("hlofarm.run.default") == 1


def test_runs_are_ordered_on_each_thread_s_stream(target):
    size = 4096 if target == "cuda" else 64
    op = hlofarm.torch.as_op(layer_for(target, size).executable)

    def work(thread):
        with torch.cuda.stream(torch.cuda.Stream() if target == "cuda" and thread > 0 else None):
            eye = torch.eye(size, device=target)
            traces = [op(eye @ eye * step, eye @ eye * thread)[0].trace() for step in range(12)]
            return [trace.item() for trace in traces]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(3))) == [[size * step * thread for step in range(12)] for thread in range(3)]


def test_a_resnet_matches_pytorch(target):
    model = torchvision.models.resnet18().to(target)
    images = torch.randn(2, 3, 64, 64, device=target)
    with torch.no_grad():
        model(images)  # This moves the running statistics away from their initial values.
        compiled = hlofarm.torch.compile(model.eval(), (images,))
        torch.testing.assert_close(compiled(images), model(images), rtol=1e-3, atol=1e-4)


class Attention(torch.nn.Module):
    def forward(self, x, visible):
        attend = torch.nn.functional.scaled_dot_product_attention
        x = attend(x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True)
        return attend(x, x, x, attn_mask=visible)


def test_attention_is_fused_and_gives_zeros_for_hidden_rows(target, tmp_path):
    x = torch.randn(2, 4, 24, 16, device=target)
    visible = torch.arange(24, device=target) < torch.tensor([20, 0], device=target).reshape(2, 1, 1, 1)
    compiled = hlofarm.torch.compile(Attention(), (x, visible))
    torch.testing.assert_close(compiled(x, visible), Attention()(x, visible), rtol=1e-3, atol=1e-4)
    compiled.save(tmp_path / "model.hfx")
    summary = json.loads(subprocess.check_output([PROGRAM, "inspect", tmp_path / "model.hfx", "--json"]))
    assert sum(each["count"] for each in summary["computations"] if "attention" in each["ops"]) == 2


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(10, 8)
        self.norm = torch.nn.LayerNorm(8)
        self.offset = torch.arange(8.0)

    def forward(self, batch):
        scores = self.norm(self.table(batch["tokens"])) + self.offset
        return {"scores": scores.softmax(-1), "best": scores.argmax(-1)}


def test_a_module_keeps_its_pytrees_wide_integers_and_live_weights(tmp_path):
    model, batch = Tagger(), {"tokens": torch.tensor([[1, 5, 9]])}
    compiled = hlofarm.torch.compile(model, (batch,))
    with torch.no_grad():
        model.norm.weight.mul_(5)
        torch.testing.assert_close(compiled(batch), model(batch))
        compiled.save(tmp_path / "tagger.hfx")
        torch.testing.assert_close(
            hlofarm.load(tmp_path / "tagger.hfx")(compiled.weights, batch)[1], model(batch)["best"]
        )
    with pytest.raises(TypeError, match="not nested as"):
        compiled(batch["tokens"])


def test_a_module_that_writes_its_state_is_refused():
    with pytest.raises(hlofarm.CompileError, match="writes to `running_mean`"):
        hlofarm.torch.compile(torch.nn.BatchNorm1d(3), (torch.randn(4, 3),))


def test_an_op_that_cannot_be_exported_names_the_user_s_line():
    class Bessel(torch.nn.Module):
        def forward(self, x):
            return torch.special.airy_ai(x)

    with pytest.raises(hlofarm.CompileError, match="airy_ai") as caught:
        hlofarm.torch.compile(Bessel(), (torch.randn(3),))
    assert (caught.value.filename, caught.value.lineno) == (__file__, Bessel.forward.__code__.co_firstlineno + 1)
