"""Valid requests that cost the server the most time or memory for their size."""

import json
import random
import string
import struct
from collections.abc import Callable

from bench.serving import encode_post

MAX_BODY_BYTES = 4 << 20
"""The server's default."""
FIELD_BYTES = 1000
"""Reserved for the other fields."""
WEBSOCKET_HEAD = (
    b"GET /translate HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)


def repeat_text(unit: str, size: int) -> str:
    """Repeats `unit` until its JSON text has about `size` bytes."""
    return unit * (size // (len(json.dumps(unit)) - 2))


def encode_translation(text: str | list[str], **fields: object) -> bytes:
    body = {"q": text, "source": "en", "target": "de", **fields}
    return encode_post("/translate", json.dumps(body, separators=(",", ":")).encode())


def encode_message(text: str) -> bytes:
    """The WebSocket handshake and one text frame, whose mask is zero."""
    payload = text.encode()
    return WEBSOCKET_HEAD + struct.pack("!BBQI", 0x81, 0xFF, len(payload), 0) + payload


def generate_noise(size: int, markup: str = "") -> str:
    """Random words and numbers, which make long outputs and fail the guards, so that each sentence is retried."""
    generator = random.Random(0)
    words = ("".join(generator.choices(string.ascii_lowercase, k=6)) for _ in range(size // (12 + len(markup))))
    return " ".join(f"{word}{markup} {generator.randrange(1000, 10000)}" for word in words)


def generate_glossary(size: int) -> dict[str, str]:
    generator = random.Random(0)
    return {"".join(generator.choices(string.ascii_lowercase, k=190)): "x" for _ in range(size // 200)}


SHAPES: dict[str, Callable[[int], bytes]] = {
    "one word": lambda size: encode_translation("a" * size),
    "one word, alternatives": lambda size: encode_translation("a" * size, alternatives=15),
    "noise with tags, alternatives": lambda size: encode_translation(
        generate_noise(size, "<wbr>"), format="html", alternatives=15
    ),
    "short lines, alternatives": lambda size: encode_translation(repeat_text("a\n", size), alternatives=15),
    "list of short lines": lambda size: encode_translation([repeat_text("a\n", size // 2048 - 3)] * 2048),
    "numbers, alternatives": lambda size: encode_translation("A dog.\n" + repeat_text("1\n", size), alternatives=15),
    "tags in one sentence": lambda size: encode_translation(f"A {repeat_text('<wbr>', size)} dog.", format="html"),
    "tiny paragraphs": lambda size: encode_translation(repeat_text("<p>a", size), format="html"),
    "placeholders": lambda size: encode_translation(repeat_text("a {b} ", size), alternatives=15),
    "expanding glossary": lambda size: encode_translation("a " * min(size // 2, 300_000), glossary={"a": "x" * 200}),
    "terms in one sentence, alternatives": lambda _: encode_translation(
        f"A {'b ' * 1010}dog.", glossary={"b": "\U0001d11e" * 200}, alternatives=15
    ),
    "large glossary": lambda size: encode_translation("a\n" * 500, glossary=generate_glossary(min(size, 1_000_000))),
    "detection": lambda size: encode_translation([generate_noise(size // 2048 - 3) or "a"] * 2048, source="auto"),
    "wide JSON": lambda size: encode_post("/translate", b'{"x":[' + b'{"":0},' * (size // 7) + b"0]}"),
    "deep JSON": lambda size: encode_post("/translate", b'{"q":' + b"[" * (size // 2) + b"]" * (size // 2) + b"}"),
    "JSON string": lambda size: encode_post("/translate", b'"' + b"\x7f" * size + b'"'),
    "WebSocket, line feeds": lambda size: encode_message("\n" * size),
    "WebSocket, short lines": lambda size: encode_message("a\n" * (size // 2)),
    "WebSocket, one word": lambda size: encode_message("a" * size),
    "unfinished head": lambda size: b"GET /health?" + b"x" * min(size, 60_000),
}
"""Each function encodes a request of about the given size."""


def encode_request(shape: str, size: int = MAX_BODY_BYTES) -> bytes:
    return SHAPES[shape](size - FIELD_BYTES)
