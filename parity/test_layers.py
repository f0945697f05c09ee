"""ONNX's recurrent layers, convolutions and pools against ONNX Runtime, in the forms that its node cases leave out."""

import random
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper

from bench.exports import Lstm, ResNet, export_network

TOLERANCE = 1e-4
CASE_COUNT = 40
ACTIVATIONS = {
    "Relu": 0, "Tanh": 0, "Sigmoid": 0, "Softsign": 0, "Softplus": 0,
    "LeakyRelu": 1, "ThresholdedRelu": 1, "Elu": 1,
    "Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2,
}  # fmt: skip
"""The activations of recurrent layers, and how many parameters each takes."""


def run_tolka(tolka, model: Path, inputs, *flags):
    directory = model.parent
    command = [tolka.binary, "run", model, "--output-dir", directory / "out", *flags]
    for index, (name, value) in enumerate(inputs.items()):
        np.save(directory / f"input{index}.npy", value)
        command += ["--input", f"{name}={directory / f'input{index}.npy'}"]
    completed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert completed.returncode == 0, completed.stderr
    return lambda index: np.load(directory / "out" / f"{index}.npy")


def run_onnx_runtime(model: Path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options).run(None, inputs)


def assert_matches_reference(tolka, model: Path, inputs, expected=None, context=""):
    load_output = run_tolka(tolka, model, inputs)
    for index, expected_output in enumerate(expected or run_onnx_runtime(model, inputs)):
        tolerance = TOLERANCE * max(1, abs(expected_output).max(initial=0) / 20)
        np.testing.assert_allclose(
            load_output(index),
            expected_output,
            rtol=0,
            atol=tolerance,
            err_msg=f"output {index} {context}",
            strict=True,
        )


def save_node_model(directory: Path, node, values, dynamic_axes):
    """Saves a one-node model. `dynamic_axes` maps each input to its dynamic axes. Other values are constants."""

    def declare_input(name):
        shape = [
            f"{name}{axis}" if axis in dynamic_axes[name] else size for axis, size in enumerate(values[name].shape)
        ]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values[name].dtype), shape)

    constants = [numpy_helper.from_array(value, name) for name, value in values.items() if name not in dynamic_axes]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    graph = helper.make_graph([node], "layer", [*map(declare_input, dynamic_axes)], outputs, constants)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10), directory / "m.onnx"
    )
    return directory / "m.onnx", {name: values[name] for name in dynamic_axes}


def create_random_array(rng, *shape):
    return np.random.default_rng(rng.getrandbits(32)).uniform(-0.7, 0.7, shape).astype(np.float32)


def test_resnet_18_matches_onnx_runtime(tolka, tmp_path):
    export_network(ResNet(18, 2), tmp_path)
    assert_matches_reference(tolka, tmp_path / "model.onnx", {"x": np.load(tmp_path / "x.npy")})


def test_lstm_matches_onnx_runtime_in_each_precision(tolka, tmp_path):
    export_network(Lstm(50, 3, 320, 512, 2), tmp_path)
    model, inputs = tmp_path / "model.onnx", {"x": np.load(tmp_path / "x.npy")}
    expected = run_onnx_runtime(model, inputs)
    assert_matches_reference(tolka, model, inputs, expected)
    for precision, max_error in {"bf16": 0.005, "int8": 0.025}.items():
        error = run_tolka(tolka, model, inputs, "--precision", precision)(0) - expected[0]
        assert np.linalg.norm(error) < max_error * np.linalg.norm(expected[0]), precision


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN])
@pytest.mark.parametrize("packed", [False, True])
def test_recurrent_exports_accept_dynamic_shapes(tolka, tmp_path, kind, packed):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = kind(5, 7, 2, bidirectional=packed, batch_first=not packed)

        def forward(self, x, lengths):
            if not packed:
                return self.layers(x)
            y, last = self.layers(torch.nn.utils.rnn.pack_padded_sequence(x, lengths))
            return torch.nn.utils.rnn.pad_packed_sequence(y)[0], last

    torch.manual_seed(0)
    model, axes = tmp_path / "model.onnx", {"x": {0: "first", 1: "second"}, "lengths": {0: "second"}}
    example = torch.randn(4, 2, 5), torch.tensor([4, 2])
    torch.onnx.export(Model().eval(), example, model, input_names=[*axes], dynamic_axes=axes, dynamo=False)
    inputs = {"x": torch.randn(6, 3, 5).numpy()} | ({"lengths": np.array([6, 3, 1])} if packed else {})
    assert_matches_reference(tolka, model, inputs)


@pytest.mark.parametrize(("kind", "gates", "functions"), [("LSTM", 4, 3), ("GRU", 3, 2), ("RNN", 1, 1)])
def test_recurrent_attributes_match_onnx_runtime(tolka, tmp_path, kind, gates, functions):
    for seed in range(CASE_COUNT):
        rng = random.Random(seed)
        direction = rng.choice(["forward", "reverse", "bidirectional"])
        directions, (steps, batch, width, hidden) = 1 + (direction[0] == "b"), (rng.randint(1, 4) for _ in range(4))
        attributes = {"direction": direction, "hidden_size": hidden, "clip": rng.choice([None, 0.4])}
        attributes |= {"LSTM": {"input_forget": seed % 2}, "GRU": {"linear_before_reset": seed % 2}, "RNN": {}}[kind]
        if rng.random() < 0.6:
            names = attributes["activations"] = rng.choices([*ACTIVATIONS], k=functions * directions)
            for min_count, parameter in enumerate(["activation_alpha", "activation_beta"], 1):
                attributes[parameter] = [
                    rng.uniform(0.1, 0.6) for name in names if ACTIVATIONS[name] >= min_count
                ] or None
        values = {
            "X": create_random_array(rng, steps, batch, width),
            "W": create_random_array(rng, directions, gates * hidden, width),
            "R": create_random_array(rng, directions, gates * hidden, hidden),
            "B": create_random_array(rng, directions, 2 * gates * hidden),
            "lengths": np.array([rng.randint(0, steps) for _ in range(batch)], np.int32),
            "h": create_random_array(rng, directions, batch, hidden),
        }
        if kind == "LSTM":
            values |= {
                "c": create_random_array(rng, directions, batch, hidden),
                "P": create_random_array(rng, directions, 3 * hidden),
            }
        inputs = [name if name in "XWR" or rng.random() < 0.6 else "" for name in values]
        values = {name: values[name] for name in inputs if name}
        dynamic_axes = {name: [] for name in values if rng.random() < 0.3} | {"X": rng.choice([[], [0, 1]])}
        outputs = ["Y", "Yh", "Yc"][: 2 + (kind == "LSTM")]
        model, feed = save_node_model(
            tmp_path, helper.make_node(kind, inputs, outputs, **attributes), values, dynamic_axes
        )
        expected = run_onnx_runtime(model, feed)

        # ONNX Runtime lacks the other layout, so its results are reordered for that.
        if rng.random() < 0.3:
            values |= {name: values[name].swapaxes(0, 1) for name in ["X", "h", "c"] if name in values}
            expected = [expected[0].transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in expected[1:])]
            model, feed = save_node_model(
                tmp_path, helper.make_node(kind, inputs, outputs, layout=1, **attributes), values, dynamic_axes
            )
        assert_matches_reference(tolka, model, feed, expected, f"of case {seed}: {inputs} {attributes}")


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"])
def test_convolution_and_pool_attributes_match_onnx_runtime(tolka, tmp_path, kind):
    for seed in range(CASE_COUNT):
        rng = random.Random(seed)
        rank, groups, channels = rng.randint(1, 3), rng.choice([1, 1, 2, 5]), rng.choice([1, 3, 16])
        sizes = [rng.randint(1, 3) for _ in range(rank)]
        strides = [rng.randint(1, size) for size in sizes]
        attributes = {"kernel_shape": sizes, "strides": strides}
        # ONNX Runtime takes no dilation with automatic padding, and no padding as wide as a pool.
        if rng.random() < 0.35:
            attributes["auto_pad"] = rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
        else:
            attributes |= {"dilations": [rng.randint(1, 2) for _ in sizes], "pads": [*map(rng.randrange, 2 * sizes)]}
            attributes |= {"ceil_mode": rng.randint(0, 1)} if "Pool" in kind else {}
        values = {
            "X": create_random_array(rng, rng.randint(1, 2), groups * channels, *(rng.randint(5, 9) for _ in sizes))
        }
        outputs = rng.choice([1, 2, 16])
        if "Conv" in kind:
            weight_shape = [groups * outputs, channels] if kind == "Conv" else [groups * channels, outputs]
            values |= {"W": create_random_array(rng, *weight_shape, *sizes)} | (
                {"B": create_random_array(rng, groups * outputs)} if seed % 3 else {}
            )
            attributes["group"] = groups
        attributes |= {
            "ConvTranspose": {"output_padding": [*map(rng.randrange, strides)]},
            # With dilation and rounding up, ONNX Runtime counts padding differently from ONNX's node case.
            "AveragePool": {"count_include_pad": seed % 2 if max(attributes.get("dilations", [1])) == 1 else 0},
            "LpPool": {"p": 1 + seed % 3},
        }.get(kind, {})
        dynamic_axes = {name: [] for name in values if rng.random() < 0.2} | {
            "X": rng.choice([[], [0, *range(2, 2 + rank)]])
        }
        results = ["Y", "I"] if kind == "MaxPool" and not dynamic_axes["X"] else ["Y"]
        model, feed = save_node_model(
            tmp_path, helper.make_node(kind, [*values], results, **attributes), values, dynamic_axes
        )
        assert_matches_reference(tolka, model, feed, context=f"of case {seed}: {attributes}")
