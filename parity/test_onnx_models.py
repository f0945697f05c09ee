"""Real ONNX models against ONNX Runtime."""

import subprocess

import numpy as np
import onnxruntime
import pytest

from bench import onnx_models
from bench.onnx_models import SILERO_CHUNK, SILERO_CONTEXT


@pytest.fixture
def run_tolka(tolka, tmp_path):
    def run_tolka(model, feed):
        onnx_models.save_feed(feed, tmp_path)
        inputs = onnx_models.format_input_flags({name: tmp_path / f"{name}.npy" for name in feed})
        command = [tolka.binary, "run", model, *inputs, "--output-dir", tmp_path / "out"]
        subprocess.run(command, check=True)
        return lambda output: np.load(tmp_path / f"out/{output}.npy")

    return run_tolka


def assert_matches_session(run_tolka, model, session, feed):
    """Returns tolka's outputs by name."""
    names, load_output = [output.name for output in session.get_outputs()], run_tolka(model, feed)
    for index, expected in enumerate(session.run(None, feed)):
        np.testing.assert_allclose(
            load_output(index), expected, rtol=1e-4, atol=1e-4, err_msg=names[index], strict=True
        )
    return {name: load_output(index) for index, name in enumerate(names)}


def add_padding(feed):
    feed["attention_mask"][1:, -3:] = 0
    return feed


def test_minilm_loaded_by_hub_name_matches_onnx_runtime(run_tolka):
    session = onnxruntime.InferenceSession(onnx_models.get_minilm_path())
    for shape in [(1, 1), (3, 21), (2, 512)]:
        assert_matches_session(
            run_tolka,
            "Xenova/all-MiniLM-L6-v2",
            session,
            add_padding(onnx_models.create_token_feed(*shape, has_types=True)),
        )


def test_quantized_minilm_error_is_below_quantization_error(run_tolka):
    """A one-ulp difference can change an int8 rounding, so the two engines cannot agree closely."""
    model, feed = (
        onnx_models.get_minilm_path("model_quantized.onnx"),
        onnx_models.create_token_feed(2, 20, has_types=True),
    )
    options = onnxruntime.SessionOptions()
    # Without VNNI its matmuls would saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    quantized, unquantized = (
        onnxruntime.InferenceSession(item, options).run(None, feed)[0]
        for item in [model, onnx_models.get_minilm_path()]
    )
    assert np.linalg.norm(run_tolka(model, feed)(0) - quantized) < np.linalg.norm(unquantized - quantized)


def test_t5_decodes_with_kv_cache(run_tolka):
    encoder, first_step, next_step = (
        onnx_models.get_t5_path(part) for part in ["encoder", "decoder", "decoder_with_past"]
    )
    source = add_padding(onnx_models.create_token_feed(2, 17))
    hidden = assert_matches_session(run_tolka, encoder, onnxruntime.InferenceSession(encoder), source)[
        "last_hidden_state"
    ]
    feed = {"input_ids": np.zeros((2, 1), np.int64), "encoder_attention_mask": source["attention_mask"]}
    outputs = assert_matches_session(
        run_tolka, first_step, onnxruntime.InferenceSession(first_step), feed | {"encoder_hidden_states": hidden}
    )
    session = onnxruntime.InferenceSession(next_step)
    for _ in range(5):
        feed["input_ids"] = outputs.pop("logits").argmax(-1)
        feed |= {name.replace("present", "past_key_values"): state for name, state in outputs.items()}
        outputs = assert_matches_session(run_tolka, next_step, session, feed)


def test_silero_state_matches_over_100_chunks(run_tolka):
    """Each engine carries its own state. The sound is bursts of a gliding voiced tone, with noise."""
    time = np.arange(SILERO_CONTEXT + 100 * SILERO_CHUNK) / 16_000
    phase = 2 * np.pi * (120 * time + 8 * np.sin(5 * time))
    voice = sum(np.sin(k * phase) / (1 + abs(k - 5 - 2 * np.sin(9 * time))) for k in range(1, 25))
    signal = 0.1 * voice * np.sin(7 * time).clip(0) + 0.002 * np.random.default_rng(0).standard_normal(time.size)
    session, tolka_state, reference_state = onnxruntime.InferenceSession(onnx_models.get_silero_path()), {}, {}
    for start in range(0, 100 * SILERO_CHUNK, SILERO_CHUNK):
        feed = onnx_models.create_silero_feed(signal[start : start + SILERO_CONTEXT + SILERO_CHUNK])
        load_output, (speech, state) = (
            run_tolka(onnx_models.get_silero_path(), feed | tolka_state),
            session.run(None, feed | reference_state),
        )
        np.testing.assert_allclose(load_output(0), speech, atol=1e-4, strict=True)
        np.testing.assert_allclose(load_output(1), state, rtol=1e-4, atol=1e-4, strict=True)
        tolka_state, reference_state = {"state": load_output(1)}, {"state": state}
