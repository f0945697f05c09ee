"""`tolka translate` on real models that CTranslate2's own tools converted, against CTranslate2."""

import pytest
import runners
import sacrebleu
from test_translate import MIN_F32_MATCH_FRACTION, T5_SMALL, assert_mostly_equal

from bench import models
from bench.peers.ct2 import convert_model

MAX_INT8_BLEU_DELTA = 0.4
GREEDY = f"--beam 1 --max-output {runners.MAX_OUTPUT}"


@pytest.fixture(scope="module", params=["t5", "marian"])
def job(request, pytestconfig, english_lines, marian_job):
    """A model, its lines as the user types them, and the file of their translations if there is one."""
    if request.param == "t5":
        lines = [runners.T5_PREFIX + line for line in english_lines[: pytestconfig.getoption("converted_lines")]]
        return models.get_t5_model(T5_SMALL.partition("/")[2]), lines, pytestconfig.getoption("reference")
    directory, lines = marian_job
    return models.get_marian_model(directory), lines, pytestconfig.getoption("marian_reference")


def decode_with_ctranslate2(model, lines):
    def translate():
        import ctranslate2
        from sentencepiece import SentencePieceProcessor

        engine = ctranslate2.Translator(str(convert_model(model)), compute_type="float32")
        source, target = (SentencePieceProcessor(str(file)) for file in [model.source_spm_path, model.target_spm_path])
        source_suffix = ["</s>"] if model.family == "t5" else []
        inputs = [source.encode(line, out_type=str) + source_suffix for line in lines]
        limits = {"min_decoding_length": 0, "max_decoding_length": runners.MAX_OUTPUT}
        results = engine.translate_batch(inputs, beam_size=1, max_batch_size=32, **limits)
        # Users of transformers' tokenizers skip the unknown token.
        skipped = "<unk>" if model.family == "t5" else None
        outputs = ([piece for piece in result.hypotheses[0] if piece != skipped] for result in results)
        return ["".join(pieces).replace("▁", " ").strip() for pieces in outputs]

    return runners.get_or_compute([model.name, lines], ["ctranslate2"], translate)


def test_f32_matches_ctranslate2(tolka, job):
    model, lines, _ = job
    actual = tolka.translate(convert_model(model), f"{GREEDY} --precision f32", lines)
    assert_mostly_equal(actual, decode_with_ctranslate2(model, lines), MIN_F32_MATCH_FRACTION)


def test_int8_conversion_is_close_to_f32(tolka, job):
    model, lines, reference = job
    int8, f32 = tolka.translate(convert_model(model, "int8"), GREEDY, lines), decode_with_ctranslate2(model, lines)
    assert_mostly_equal(int8, f32, 0.5)
    if reference:
        references = runners.read_lines(reference)[: len(lines)]
        f32_bleu, int8_bleu = (sacrebleu.corpus_bleu(actual, [references]).score for actual in [f32, int8])
        print(f"BLEU is {f32_bleu:.2f} by CTranslate2 in f32 and {int8_bleu:.2f} by tolka from int8")
        assert abs(f32_bleu - int8_bleu) <= MAX_INT8_BLEU_DELTA
