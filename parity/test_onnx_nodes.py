"""The node cases that the `onnx` package generates: each passes or, if tolka does not support it, is rejected."""

import os
import re
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

DOCS = (Path(__file__).resolve().parent.parent / "docs/onnx.md").read_text()
SUPPORTED_OPERATORS = set(re.findall(r"`(\w+)`", DOCS.split("## Operators")[1].split("\n## ")[0]))
TYPE_NAMES = ["FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL"]
SUPPORTED_TYPES = {getattr(TensorProto, name) for name in TYPE_NAMES}
# Their results are random.
TRAINING_DROPOUT = re.compile(r"test_training_dropout(_default)?(_mask)?$")


def iterate_operators(graph):
    for node in graph.node:
        yield f"{node.domain}.{node.op_type}".lstrip(".")
        for attribute in node.attribute:
            yield from iterate_operators(attribute.g)


def iterate_data_types(graph):
    yield from (value.type.tensor_type.elem_type for value in [*graph.input, *graph.output])
    yield from (tensor.data_type for tensor in graph.initializer)
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield from iterate_data_types(attribute.g)
        if attribute.name == "to":
            yield attribute.i
        if attribute.HasField("t"):
            yield attribute.t.data_type


def is_supported(case):
    graph = case.model.graph
    return (
        set(iterate_operators(graph)) <= SUPPORTED_OPERATORS
        and set(iterate_data_types(graph)) <= SUPPORTED_TYPES
        and not TRAINING_DROPOUT.match(case.name)
    )


def cast_bfloat16_io(model):
    """`.npy` has no bf16, so inputs and outputs are cast to f32. Returns the model and its input names."""
    model = onnx.load_from_string(model.SerializeToString())
    for values, is_input in [(model.graph.input, True), (model.graph.output, False)]:
        for value in values:
            if value.type.tensor_type.elem_type == TensorProto.BFLOAT16:
                inner, value.name, value.type.tensor_type.elem_type = value.name, f"{value.name}.f32", TensorProto.FLOAT
                endpoints, to = ([value.name, inner], "BFLOAT16") if is_input else ([inner, value.name], "FLOAT")
                model.graph.node.append(
                    helper.make_node("Cast", endpoints[:1], endpoints[1:], to=getattr(TensorProto, to))
                )
    return model, [value.name for value in model.graph.input]


def convert_to_array(value):
    array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def run_case(binary, case, directory):
    """Returns "passed", "rejected: …" or "wrong: …"."""
    directory.mkdir()
    model, names = cast_bfloat16_io(case.model)
    onnx.save(model, directory / "model.onnx")
    # Composite operators round once here, and at each step in the reference.
    half_precision_rtol = {TensorProto.BFLOAT16: 2**-6, TensorProto.FLOAT16: 2**-8}
    rtol = max(case.rtol, *(half_precision_rtol.get(kind, 0) for kind in iterate_data_types(case.model.graph)))
    for inputs, expected in case.data_sets:
        command = [binary, "run", directory / "model.onnx", "--threads", "1", "--output-dir", directory]
        for index, (name, value) in enumerate(zip(names, inputs, strict=False)):
            if model.graph.input[index].type.tensor_type.elem_type in SUPPORTED_TYPES:
                np.save(directory / f"input{index}.npy", convert_to_array(value))
                command += ["--input", f"{name}={directory}/input{index}.npy"]
        completed = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | {"TOLKA_CACHE": str(directory)}
        )
        if completed.returncode != 0:
            return f"{'rejected' if completed.returncode == 1 else 'wrong'}: {completed.stderr.strip()}"
        for index, value in enumerate(map(convert_to_array, expected)):
            try:
                actual = np.load(directory / f"{index}.npy")
                if value.dtype.kind == "f":
                    np.testing.assert_allclose(actual, value, rtol, case.atol, strict=True)
                else:
                    np.testing.assert_array_equal(actual, value, strict=True)
            except AssertionError as error:
                return f"wrong: output {index}: {' '.join(str(error).split())[:300]}"
    return "passed"


@pytest.fixture(scope="module")
def outcomes(tolka, tmp_path_factory):
    """Each case with its outcome. ONNX_CASES, a regular expression, filters them by name."""
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases(None) if re.search(os.environ.get("ONNX_CASES", ""), case.name)]
    root = tmp_path_factory.mktemp("nodes")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda index: run_case(tolka.binary, cases[index], root / str(index)), range(len(cases)))
        return list(zip(cases, results, strict=True))


def test_no_case_returns_wrong_result(outcomes):
    wrong = [f"{case.name}: {outcome}" for case, outcome in outcomes if outcome.startswith("wrong")]
    assert not wrong, "\n".join(wrong)


def test_no_supported_case_is_rejected(outcomes):
    rejected = [
        f"{case.name}: {outcome}" for case, outcome in outcomes if outcome.startswith("rejected") and is_supported(case)
    ]
    assert not rejected, "\n".join(rejected)


def test_operator_coverage_meets_minimum(outcomes):
    passed = [case for case, outcome in outcomes if outcome == "passed"]
    covered = {name for case in passed for name in iterate_operators(case.model.graph)}
    print(f"\n{len(passed)} of {len(outcomes)} cases pass, with {len(covered)} of {len(SUPPORTED_OPERATORS)} operators")
    assert covered <= SUPPORTED_OPERATORS, "docs/onnx.md lacks operators"
    assert len(covered) >= 110 and len(passed) >= 700
    recurrent = [
        outcome for case, outcome in outcomes if {"LSTM", "GRU", "RNN"} & set(iterate_operators(case.model.graph))
    ]
    assert set(recurrent) == {"passed"}
