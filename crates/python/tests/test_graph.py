"""Graphs on NumPy arrays, against NumPy."""

import pickle

import numpy as np
import pytest
import tolka
from conftest import MARIAN


@pytest.fixture
def graph(tmp_path):
    (tmp_path / "graph.txt").write_text("""tolka graph 1 {
      %0 = input "x" : f32[rows, 3]
      %1 = input "w:0" : f32[3, 2]
      %2 = matmul(%0, %1) : f32[rows, 2]
      output "y" = %2
    }""")
    return tolka.Graph(tmp_path / "graph.txt")


def test_accepts_any_array_layout(graph):
    assert (graph.inputs, graph.outputs) == ({"x": "f32[rows, 3]", "w:0": "f32[3, 2]"}, {"y": "f32[rows, 2]"})
    x, w = np.arange(12, dtype="f4").reshape(4, 3), np.arange(6, dtype="f4").reshape(2, 3).T
    for array in x, x[::-2], np.asfortranarray(x), x.astype(">f4"), x[:0], x.tolist(), [[1, 2, 3]]:
        y = graph.run({"w:0": w}, x=array)["y"]
        np.testing.assert_array_equal(y, np.asarray(array, "f4") @ w, strict=True)
        assert y.flags.writeable
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(graph)).run({"x": x, "w:0": w})["y"], x @ w)


def test_result_outlives_later_runs_and_graph(graph):
    w, views = np.eye(3, 2, dtype="f4"), {}
    for row_count in 4, 1, 9, 9, 2, 9:
        y = graph.run({"w:0": w}, x=np.full((row_count, 3), row_count, "f4"))["y"]
        views.setdefault(row_count, y[1:])
    other = pickle.loads(pickle.dumps(graph)).run({"w:0": w}, x=np.full((5, 3), 5, "f4"))["y"]
    for row_count, view in (views | {5: other[1:]}).items():
        np.testing.assert_array_equal(view, np.full((row_count - 1, 2), row_count, "f4"), strict=True)


def test_input_is_not_modified_or_aliased(tmp_path):
    (tmp_path / "graph.txt").write_text('tolka graph 1 {\n %0 = input "x" : f32[n]\n output "y" = %0\n}')
    graph, x = tolka.Graph(tmp_path / "graph.txt"), np.arange(5, dtype="f4")
    misaligned = np.frombuffer(b"\0" + x.tobytes(), "f4", offset=1)
    results = [graph.run(x=array)["y"] for array in (x, misaligned)]
    x[:] = -1
    for y in results:
        assert y.tolist() == [0, 1, 2, 3, 4]
        y[:] = 7
    del results, y
    graph.run(x=np.zeros(5, "f4"))
    assert (x.tolist(), misaligned.tolist()) == ([-1] * 5, [0, 1, 2, 3, 4])


@pytest.mark.parametrize("dtype", ["f16", "f64", "i8", "u8", "i16", "i32", "i64", "bool"])
def test_supports_every_dtype(tmp_path, dtype):
    text = f'tolka graph 1 {{\n %0 = input "x" : {dtype}[n]\n output "y" = %0\n}}'
    (tmp_path / "graph.txt").write_text(text)
    name = {"f": "float", "i": "int", "u": "uint", "b": "b"}[dtype[0]] + dtype[1:]
    x = np.array([0, 1, 100]).astype(name)
    np.testing.assert_array_equal(tolka.Graph(tmp_path / "graph.txt").run(x=x)["y"], x, strict=True)


def test_ragged_outputs_are_concatenated():
    graph, sequences = tolka.Graph(MARIAN), [[5, 6, 0], [7, 0]]
    batched, *individual = (graph.run(dict.fromkeys(graph.inputs, ids)) for ids in [sequences, *sequences])
    for name, output in batched.items():
        np.testing.assert_array_equal(output, np.concatenate([outputs[name] for outputs in individual]))
    for ids in [1.5], [1 << 40]:
        with pytest.raises(ValueError, match="cannot represent"):
            graph.run(dict.fromkeys(graph.inputs, ids))


def test_invalid_inputs_are_rejected(graph):
    w = {"w:0": np.ones((3, 2), "f4")}
    for message, inputs in [
        ("is missing", {}),
        ("is unknown", {"z": 1.0}),
        ("should be f32.* is f64", {"x": np.ones((1, 3))}),
        (r"should be f32\[rows, 3\]", {"x": np.ones((1, 4), "f4")}),
    ]:
        with pytest.raises(ValueError, match=message):
            graph.run(w | inputs)
    with pytest.raises(TypeError, match='input "x"'):
        graph.run(w, x=np.array([[None] * 3]))
