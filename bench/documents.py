"""Formats lines as each document type that tolka translates."""

from collections.abc import Callable
from functools import partial
from html import escape

SENTENCES_PER_PARAGRAPH = 4


def format_html(lines: list[str]) -> str:
    """Every other sentence has a link around two of its words."""
    sentences = [escape(line, quote=False) for line in lines]
    sentences[::2] = [_insert_tag(sentence, '<a href="/more">', "</a>") for sentence in sentences[::2]]
    paragraphs = (
        " ".join(sentences[start : start + SENTENCES_PER_PARAGRAPH])
        for start in range(0, len(lines), SENTENCES_PER_PARAGRAPH)
    )
    body = "".join(f'<div class="item"><p>{paragraph}</p></div>\n' for paragraph in paragraphs)
    return f"<!DOCTYPE html>\n<html><body>\n{body}</body></html>\n"


def _insert_tag(sentence: str, opening: str, closing: str) -> str:
    words = sentence.split(" ")
    return " ".join([words[0], f"{opening}{' '.join(words[1:3])}{closing}", *words[3:]])


def _format_cues(header: str, decimal_separator: str, lines: list[str]) -> str:
    timestamps = (
        f"{index // 3600:02}:{index // 60 % 60:02}:{index % 60:02}{decimal_separator}" for index in range(len(lines))
    )
    cues = enumerate(zip(timestamps, lines, strict=True), 1)
    return header + "".join(
        f"{cue_id}\n{timestamp}000 --> {timestamp}900\n{line}\n\n" for cue_id, (timestamp, line) in cues
    )


def format_po(lines: list[str]) -> str:
    header = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n'
    quoted = (line.replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    return header + "".join(f'\nmsgctxt "{index}"\nmsgid "{text}"\nmsgstr ""\n' for index, text in enumerate(quoted))


WRITERS: dict[str, Callable[[list[str]], str]] = {
    "html": format_html,
    "srt": partial(_format_cues, "", ","),
    "vtt": partial(_format_cues, "WEBVTT\n\n", "."),
    "po": format_po,
}
