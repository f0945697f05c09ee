"""`tolka translate` on real models, against their reference implementations."""

import pytest
import runners
import sacrebleu

T5_SMALL = "google-t5/t5-small"
GREEDY_GERMAN = f"--to de --beam 1 --max-output {runners.MAX_OUTPUT}"
# A different summation order can flip a near tie, so even f32 may not match on every line.
MIN_F32_MATCH_FRACTION = 0.99
MIN_INT8_MATCH_FRACTION = 0.65
MAX_INT8_BLEU_DELTA = 0.2


def assert_mostly_equal(actual, expected, min_fraction):
    mismatches = [
        (index, *pair) for index, pair in enumerate(zip(actual, expected, strict=True), 1) if pair[0] != pair[1]
    ]
    equal_count = len(expected) - len(mismatches)
    print(f"{equal_count} of {len(expected)} lines are equal")
    examples = "\n".join(f"line {index}\n  actual   {a!r}\n  expected {b!r}" for index, a, b in mismatches[:10])
    assert equal_count >= min_fraction * len(expected), examples


@pytest.mark.parametrize(("model", "limit"), [(T5_SMALL, "t5_lines"), ("google/flan-t5-small", "flan_lines")])
def test_f32_matches_transformers(tolka, english_lines, pytestconfig, model, limit):
    lines = english_lines[: pytestconfig.getoption(limit)]
    actual = tolka.translate(model, f"{GREEDY_GERMAN} --precision f32", lines)
    assert_mostly_equal(actual, runners.decode_with_transformers(model, lines), MIN_F32_MATCH_FRACTION)


@pytest.mark.parametrize("beam", [1, 4])
def test_f32_matches_marian(tolka, marian_job, beam):
    directory, lines = marian_job
    actual = tolka.translate(directory, f"--beam {beam} --precision f32", lines)
    assert_mostly_equal(actual, runners.decode_with_marian(directory, beam, lines), MIN_F32_MATCH_FRACTION)


def test_int8_is_close_to_f32(tolka, english_lines, pytestconfig):
    f32, int8 = (
        tolka.translate(T5_SMALL, f"{GREEDY_GERMAN} --precision {precision}", english_lines)
        for precision in ["f32", "int8"]
    )
    assert_mostly_equal(int8, f32, MIN_INT8_MATCH_FRACTION)
    if reference := pytestconfig.getoption("reference"):
        references = runners.read_lines(reference)
        assert len(references) == len(english_lines), "--reference and --text differ in length"
        f32_bleu, int8_bleu = (sacrebleu.corpus_bleu(lines, [references]).score for lines in [f32, int8])
        print(f"BLEU is {f32_bleu:.2f} in f32 and {int8_bleu:.2f} in int8")
        assert abs(f32_bleu - int8_bleu) <= MAX_INT8_BLEU_DELTA
