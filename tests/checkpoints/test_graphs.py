"""Reading ONNX graphs and torch programs, and exporting to them."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.jit._script import script

from advisor_rl.checkpoints import export, exporting, load_checkpoint
from advisor_rl.errors import InputError
from support.checkpoints import (
    Toy,
    assert_same,
    bound,
    logged,
    observations,
    perceptron,
    run,
    stretched,
    unpacked,
)

onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

X = np.random.default_rng(0).normal(size=(64, 3))
W = np.float32([[1, 0], [0, 1], [1, -1]])


def graph(path, signature, body, **saving):
    text = f'<ir_version: 8, opset_import: ["" : 17]> policy {signature} {{ {body} }}'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    onnx.save(model, path, **saving)
    return path


@pytest.mark.parametrize("batch", ["N,", "1,", "5,", ""])
def test_any_batch_axis(batch, tmp_path):
    path = graph(tmp_path / "g", f"(float[{batch}3] x) => (float[{batch}2] y)", "y = MatMul(x, w)")
    checkpoint = bound(path, normalizer="none")
    assert_same(checkpoint(X), X @ W)
    assert not checkpoint.unproved  # an output beyond ±1 is not one to stretch


def test_a_graph_that_leaves_out_the_action_scaling(tmp_path):
    path = graph(tmp_path / "g", "(float[N,3] x) => (float[N,2] y)", "h = MatMul(x, w) y = Tanh(h)")
    assert "action scaling" in [fact.name for fact in bound(path).unproved]
    for expected in (np.tanh(X @ W), stretched(np.tanh(X @ W))):
        checkpoint = bound(path, data=logged(X, expected))
        assert_same(checkpoint(X), expected)
        assert not checkpoint.unproved


def test_a_graph_with_three_outputs_that_samples(tmp_path):
    signature = "(float[N,3] x) => (float[N,2] sample, float[N,2] mean, float[N,3] value)"
    body = "mean = MatMul(x, w) e = RandomNormalLike(mean) sample = Add(mean, e) value = Abs(x)"
    path = graph(tmp_path / "g", signature, body)
    with pytest.raises(InputError, match=r"3 outputs.*--policy-output.*sample, mean, value"):
        load_checkpoint(path)
    assert "sampled actions" in bound(path, policy_output="0").notes[0]
    mean = bound(path, policy_output="mean")
    assert_same(mean(X), X @ W)
    assert not mean.notes


def test_named_inputs_are_the_parts_of_a_dict(tmp_path):
    signature = "(float[N,2] state, float[N,1] goal) => (float[N,2] y)"
    path = graph(tmp_path / "g", signature, "x = Concat<axis=1>(state, goal) y = MatMul(x, w)")
    checkpoint = bound(path, lambda: Toy(named=True))
    assert checkpoint.layout.parts == (("state", 2), ("goal", 1))
    assert_same(checkpoint(X), X @ W)


class Accumulator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1, 2))

    def forward(self, x):
        self.total[:] = self.total + x[:, :2]
        return self.total.clone()


@pytest.mark.parametrize("kind", ["onnx", "torchscript", "export"])
def test_a_memory_is_kept_until_the_reset(kind, tmp_path):
    path, expected = tmp_path / "g.pt2", X[:4, :2].cumsum(0)
    if kind == "onnx":
        signature = "(float[1,3] x, float[1,2] h_in) => (float[1,2] y, float[1,2] h_out)"
        graph(path, signature, "m = MatMul(x, w) y = Add(m, h_in) h_out = Identity(y)")
        expected = (X[:4] @ W).cumsum(0)
    elif kind == "torchscript":
        script(Accumulator()).save(path)
    else:
        torch.export.save(torch.export.export(Accumulator(), (torch.zeros(1, 3),)), path)
    policy = bound(path, trust=True).policy
    for _ in range(2):
        policy.reset()
        assert_same(np.concatenate([policy(row[None]) for row in X[:4]]), expected)


def test_external_weights_are_read_only_from_the_graphs_own_folder(tmp_path):
    (tmp_path / "inner").mkdir()
    saving = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    path = graph(tmp_path / "g", "(float[N,3] x) => (float[N,2] y)", "y = MatMul(x, w)", **saving)
    assert_same(load_checkpoint(path)(X), X @ W)
    model = onnx.load(path, load_external_data=False)
    for location in ("../weights", str(tmp_path / "weights")):
        model.graph.initializer[0].external_data[0].value = location
        (tmp_path / "inner" / "g").write_bytes(model.SerializeToString())
        with pytest.raises(InputError, match="outside its folder"):
            load_checkpoint(tmp_path / "inner" / "g")


@pytest.mark.parametrize("kind", ["TorchScript", "torch.export"])
def test_a_program_loads_only_with_trust_and_is_not_scaled_again(kind, tmp_path, monkeypatch):
    module, path = perceptron(3, 8, 2), tmp_path / "program.pt2"
    if kind == "TorchScript":
        script(torch.nn.Sequential(module, torch.nn.Dropout())).save(path)
    else:
        torch.export.save(torch.export.export(module, (torch.zeros(1, 3),)), path)
    assert_same(bound(path, trust=True)(X), run(module, X))
    monkeypatch.delattr("torch.jit._serialization.load")
    monkeypatch.delattr(torch.export, "load")
    with pytest.raises(InputError, match=f"{kind} program.*--trust"):
        load_checkpoint(path)


def test_a_torch_without_torchscript_is_named_as_the_cause(tmp_path, monkeypatch):
    script(perceptron(3, 8, 2)).save(tmp_path / "program.pt")
    monkeypatch.delattr("torch.jit._serialization.load")
    with pytest.raises(InputError, match="no longer reads"):
        bound(tmp_path / "program.pt", trust=True)


@pytest.fixture
def checkpoint(tmp_path):
    """It has LayerNorm, a clipping normaliser and lopsided bounds."""
    unpacked("d3rlpy", tmp_path / "source")
    loaded = load_checkpoint(tmp_path / "source" / "cql.d3")
    normalizer = replace(loaded.actor.normalizer, clip=3.0)
    return replace(loaded, policy=replace(loaded.actor, normalizer=normalizer))


@pytest.mark.parametrize("name", ["policy.onnx", "policy.pt2"])
def test_an_export_acts_as_its_checkpoint_does(name, checkpoint, tmp_path, capfd):
    path, x = tmp_path / "out" / name, observations()
    assert 0 <= checkpoint.export(path) < 1e-5
    assert capfd.readouterr() == ("", "")
    assert list(path.parent.iterdir()) == [path]
    assert exporting.__file__.encode() not in path.read_bytes()
    again = bound(path, trust=True)
    assert again.policy.function.rows == "batch"
    assert not again.unproved
    assert_same(again(x), checkpoint(x))
    with pytest.raises(InputError, match="already exists"):
        export(checkpoint, path)


def test_an_export_that_differs_is_not_written(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting._Graph, "forward", lambda self, x: x[:, :2])
    with pytest.raises(InputError, match="differs"):
        export(checkpoint, tmp_path / "out" / "policy.pt2")
    assert not list((tmp_path / "out").iterdir())


def test_what_cannot_be_exported_is_refused(checkpoint, tmp_path, monkeypatch):
    torch.save(perceptron(3, 8, 2).state_dict(), tmp_path / "bare")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    for source, name, message in (
        (checkpoint, "policy.onnx", r"pip install '\.\[onnx\]'"),
        (checkpoint, "policy.pt", r"\.onnx or \.pt2"),
        (load_checkpoint(tmp_path / "bare"), "policy.pt2", "--activation"),
        (load_checkpoint(np.negative), "policy.pt2", "Fine-tune it"),
    ):
        with pytest.raises(InputError, match=message):
            export(source, tmp_path / "out" / name)
    assert not (tmp_path / "out").exists()


def test_a_program_that_kept_its_examples_batch(tmp_path):
    module = perceptron(3, 8, 2)
    torch.export.save(torch.export.export(module, (torch.zeros(5, 3),)), tmp_path / "policy.pt2")
    checkpoint = bound(tmp_path / "policy.pt2", trust=True, normalizer="none", action_scale="raw")
    assert_same(checkpoint(X), run(module, X))
