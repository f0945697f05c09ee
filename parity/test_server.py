"""`tolka serve` under its real clients: libretranslatepy, openai, Marian's, Prometheus's parser and Chromium."""

import http.server
import json
import shutil
import subprocess
import threading
import urllib.error
import urllib.request

import jsonschema
import numpy as np
import openai
import openapi_spec_validator
import pytest
import websocket
from conftest import TINY_MARIAN
from libretranslatepy import LibreTranslateAPI
from playwright.sync_api import expect, sync_playwright
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from runners import run_on_file

from bench import serving

T5 = "google-t5/t5-small"
# It declares no language pair into English, but follows the instruction.
INTO_ENGLISH = "de:en=google/flan-t5-small"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
API_KEY = "open-sesame"
BEARER = {"Authorization": f"Bearer {API_KEY}"}
ENGLISH, GERMAN = "The house is small.", "Das Haus ist klein."
# The first request for a model compiles it.
TIMEOUT_MS = 120_000


@pytest.fixture(scope="module")
def address(tolka):
    with serving.start_server(
        [str(tolka.binary), "serve", "-m", T5, "-m", INTO_ENGLISH, "-m", EMBEDDER, "--api-key", API_KEY]
    ) as server:
        yield f"127.0.0.1:{server.port}"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def send_request(address, path, body=None):
    """Returns the response's status and body."""
    request = urllib.request.Request(f"http://{address}{path}", body and json.dumps(body).encode(), BEARER)
    try:
        with urllib.request.urlopen(request) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def test_libretranslatepy_client_calls_succeed(tolka, address, english_lines):
    client, lines = LibreTranslateAPI(f"http://{address}", API_KEY), english_lines[:5]
    expected = run_on_file([str(tolka.binary), "translate", "-m", T5, "--to", "de"], lines)
    assert [client.translate(line, "en", "de") for line in lines] == expected
    assert client.translate(ENGLISH, "auto", "de") == GERMAN
    assert [client.detect(text)[0]["language"] for text in ("Hello World", GERMAN)] == ["en", "de"]
    assert {"code": "de", "name": "German", "targets": ["en", "fr", "ro"]} in client.languages()
    with pytest.raises(urllib.error.HTTPError, match="403"):
        LibreTranslateAPI(f"http://{address}", "wrong").languages()


def test_pivot_translation_preserves_tags_and_spans(address):
    html = '<p>Das <b class="x">Haus</b> ist klein. Siehe https://example.org/blue-house und <code>ls -l</code>.</p>'
    _, response_text = send_request(
        address, "/translate", {"q": html, "source": "auto", "target": "fr", "format": "html"}
    )
    french = json.loads(response_text)["translatedText"]
    assert '<b class="x">maison</b>' in french
    assert [french.count(part) for part in ("https://example.org/blue-house", "<code>ls -l</code>")] == [1, 1], french


def test_openai_client_calls_succeed(tolka, address, english_lines):
    client, lines = openai.OpenAI(base_url=f"http://{address}/v1", api_key=API_KEY), english_lines[:20]
    cli_results = [
        json.loads(line) for line in run_on_file([str(tolka.binary), "embed", "-m", EMBEDDER, "--json"], lines)
    ]
    # By default, the client requests base64.
    for options in {}, {"encoding_format": "float"}:
        actual = client.embeddings.create(model=EMBEDDER, input=lines, **options)
        assert np.array_equal(
            np.float32([item.embedding for item in actual.data]), np.float32([line["vector"] for line in cli_results])
        )
        assert actual.usage.total_tokens == sum(line["tokens"] for line in cli_results)

    def embed_text(text, **options):
        return client.embeddings.create(model="all-MiniLM-L6-v2", input=text, **options).data[0].embedding

    # BERT's ids, as in its vocab.txt.
    assert embed_text([101, 7592, 2088, 102]) == embed_text([[101, 7592, 2088, 102]]) == embed_text("hello world")
    # Ids without the special tokens, as LangChain sends them.
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        embed_text([[7592, 2088]])
    prefix = np.array(embed_text("hello")[:64])
    np.testing.assert_allclose(embed_text("hello", dimensions=64), prefix / np.linalg.norm(prefix), atol=1e-6)
    assert client.models.retrieve(EMBEDDER) in list(client.models.list())
    with pytest.raises(openai.NotFoundError) as exception_info:
        client.embeddings.create(model="text-embedding-3-small", input="hello")
    assert exception_info.value.code == "model_not_found"
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()


def test_marian_websocket_matches_decode_output(tolka, marian_job):
    directory, lines = marian_job
    flags, batch = ["-c", str(directory / "decoder.yml")], "".join(f"{line}\n" for line in lines[:20])
    expected = subprocess.check_output([tolka.binary, "marian", "decode", *flags], input=batch.encode()).decode()
    with serving.start_server([str(tolka.binary), "marian", "server", *flags]) as server:
        connection = websocket.create_connection(f"ws://localhost:{server.port}/translate")
        connection.send(batch)
        assert connection.recv() == expected
        connection.close()


def test_responses_match_openapi_schema(address):
    specification = json.loads(send_request(address, "/openapi.json")[1])
    openapi_spec_validator.validate(specification)
    requests = [
        ("/translate", {"q": ENGLISH, "source": "auto", "target": "de", "alternatives": 2}, 200),
        ("/translate", {"q": [ENGLISH], "source": "auto", "target": "de", "alternatives": 2}, 200),
        ("/translate", {"q": ENGLISH, "source": "en", "target": "xx"}, 400),
        ("/detect", {"q": GERMAN}, 200),
        ("/v1/embeddings", {"input": [ENGLISH], "encoding_format": "base64"}, 200),
        ("/v1/embeddings", {"input": [7592], "model": "other"}, 404),
        *((path, None, 200) for path in ("/languages", "/frontend/settings", "/v1/models", "/health")),
    ]

    def validate_json(value, part):
        jsonschema.validate(
            value, part["content"]["application/json"]["schema"] | {"components": specification["components"]}
        )

    for path, body, expected in requests:
        operation, (status, response_text) = (
            specification["paths"][path]["post" if body else "get"],
            send_request(address, path, body),
        )
        assert status == expected, response_text
        if body:
            validate_json(body, operation["requestBody"])
        responses = operation["responses"]
        response = (
            responses.get(str(status))
            or specification["components"]["responses"][responses["default"]["$ref"].split("/")[-1]]
        )
        validate_json(json.loads(response_text), response)

    metrics = {
        family.name: family.samples for family in text_string_to_metric_families(send_request(address, "/metrics")[1])
    }
    assert {"route": "/v1/embeddings", "status": "404"} in [sample.labels for sample in metrics["tolka_requests"]]


def test_page_translates_typed_text(address, browser):
    page = browser.new_page(http_credentials={"username": "", "password": API_KEY})
    urls, errors = [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(f"http://{address}/")
    expect(page.get_by_label("To", exact=True)).to_have_value("de")
    page.get_by_label("Text to translate").press_sequentially(ENGLISH)
    translation = page.get_by_label("Translation")
    expect(translation).to_have_text(GERMAN, timeout=TIMEOUT_MS)
    expect(page.locator("#status")).to_have_text("Detected: English")
    page.get_by_label("From").select_option("en")
    page.get_by_role("button", name="Swap").click()
    expect(page.get_by_label("Text to translate")).to_have_value(GERMAN)
    expect(translation).to_contain_text("house", timeout=TIMEOUT_MS)
    assert not errors and all(url.startswith(f"http://{address}/") for url in urls)


def test_page_lists_warnings(tolka, browser):
    with serving.start_server([str(tolka.binary), "serve", "-m", f"en:de={TINY_MARIAN}"]) as server:
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{server.port}/")
        text, warnings = page.get_by_label("Text to translate"), page.get_by_label("Warnings")
        text.fill("red\n" + "a " * 12)
        expect(warnings).to_contain_text("Line 2: the model repeated itself", timeout=TIMEOUT_MS)
        text.fill("red")
        expect(warnings).to_be_empty()


class BlankPage(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


def test_cross_origin_requests_require_allowed_origin(tolka, browser):
    request_script = """async address => {
        const body = JSON.stringify({q: "The house is small.", source: "en", target: "de"});
        const headers = {"Content-Type": "application/json"};
        const response = await fetch(`http://${address}/translate`, {method: "POST", headers, body}).catch(() => null);
        await fetch(`http://${address}/translate`, {method: "POST", mode: "no-cors", body});
        const socket = new WebSocket(`ws://${address}/translate?target=de`);
        socket.onopen = () => socket.send("The house is small.");
        const message = await new Promise(resolve => { socket.onmessage = socket.onerror = resolve });
        return [(await response?.json())?.translatedText, message.data];
    }"""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), BlankPage) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        flags = ["-m", T5, "--allow-origin", f"http://localhost:{site.server_port}"]
        with serving.start_server([str(tolka.binary), "serve", *flags]) as server:
            page, address = browser.new_page(), f"127.0.0.1:{server.port}"
            page.goto(f"http://127.0.0.1:{site.server_port}/")
            assert page.evaluate(request_script, address) == [None, None]
            assert "tolka_translated_tokens_total 0\n" in send_request(address, "/metrics")[1]
            page.goto(f"http://localhost:{site.server_port}/")
            assert page.evaluate(request_script, address) == [GERMAN, f"{GERMAN}\n"]
        site.shutdown()


def test_memory_is_stable_over_ten_thousand_requests(tolka):
    with serving.start_server([str(tolka.binary), "serve", "-m", str(TINY_MARIAN), "--beam", "1"]) as server:
        serving.run_load(server, ["Thank you."] * 3000, clients=16)
        baseline_mb = server.get_resident_mb()
        serving.run_load(server, ["Thank you."] * 10_000, clients=16)
        print(f"resident: {baseline_mb:.1f} MB, then {server.get_resident_mb():.1f} MB")
        assert server.get_resident_mb() < baseline_mb + 3
