"""Tests the examples that download weights."""

import runpy
from pathlib import Path

import pytest
import transformers


@pytest.fixture(autouse=True)
def usual_settings(monkeypatch):
    monkeypatch.delenv("HLOFARM_TUNE")
    monkeypatch.delenv("XDG_CACHE_HOME")  # The downloads are kept there.


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_greedy_generation_gives_hugging_face_s_tokens(target, name):
    generate = runpy.run_path(Path(__file__).parents[3] / "examples" / "generate.py")["generate"]
    prompt = transformers.AutoTokenizer.from_pretrained(name)("The history of computing began", return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    expected = model.generate(**prompt, do_sample=False, max_new_tokens=32)[0, prompt.input_ids.shape[1] :].tolist()
    assert len(expected) == 32 and len(set(expected)) > 8
    assert generate(name, prompt.input_ids[0].tolist(), 32) == expected


def test_the_resnet_example_matches_pytorch(run_example):
    ours, theirs, difference = (line.partition(": ")[2] for line in run_example("resnet.py").splitlines())
    assert ours == theirs
    assert float(difference) < 1e-3
