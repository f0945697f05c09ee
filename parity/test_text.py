"""Text processing on real models. The sentences and their spans were written and labelled by a model."""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import runners

T5 = ["-m", "google-t5/t5-small", "--to", "de"]
ANNOTATED_LINES = runners.read_lines(Path(__file__).with_name("spans.en"))
SPAN = re.compile("⟦(.*?)⟧")
MAX_FALLBACK_FRACTION = 0.05
# A sentence, a term, a translation of it that t5-small would not choose, and the phrase that is then grammatical.
TERMS = [
    ("Delete your account.", "account", "Profil", "Ihr Profil"),
    ("The mill is closed.", "mill", "Betrieb", "Der Betrieb"),
    ("Open the folder and select a file.", "folder", "Mappe", "die Mappe"),
    ("Your cart is empty.", "cart", "Tasche", "Ihre Tasche"),
    ("We sent the invoice to your address.", "invoice", "Beleg", "den Beleg"),
    ("Click the button to continue.", "button", "Knopf", "den Knopf"),
    ("I bought a new computer yesterday.", "computer", "Gerät", "ein neues Gerät"),
    ("This session has expired.", "session", "Zugang", "Dieser Zugang"),
    ("Create a new ticket for each problem.", "ticket", "Anfrage", "eine neue Anfrage"),
    ("The car is in the garage.", "car", "Wagen", "Der Wagen"),
    ("She works in a small shop.", "shop", "Filiale", "einer kleinen Filiale"),
    ("The price of the room includes breakfast.", "room", "Suite", "der Suite"),
    ("You can change the theme in the settings.", "theme", "Vorlage", "die Vorlage"),
    ("The message could not be sent.", "message", "Brief", "Der Brief"),
    ("We have received your order.", "order", "Paket", "Ihr Paket"),
    ("Add a picture to the page.", "picture", "Grafik", "eine Grafik"),
    ("The doctor will call you tomorrow.", "doctor", "Praxis", "Die Praxis"),
    ("He left the company last year.", "company", "Konzern", "den Konzern"),
    ("There is a problem with your device.", "device", "Maschine", "Ihrer Maschine"),
    ("The old bridge was destroyed by the storm.", "bridge", "Steg", "Der alte Steg"),
    ("Please enter a valid password.", "password", "Code", "einen gültigen Code"),
    ("Our team is working on the issue.", "team", "Abteilung", "Unsere Abteilung"),
    ("The report is ready for download.", "report", "Protokoll", "Das Protokoll"),
    ("Do not share this key with anyone.", "key", "Kennwort", "dieses Kennwort"),
]
MIN_GRAMMATICAL_FRACTION = 0.8


def translate_text(tolka, model, text, *flags):
    command = [tolka.binary, "translate", *model, "--json", *flags]
    completed = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
    return [json.loads(line) for line in runners.split_lines(completed.stdout)]


@pytest.mark.parametrize("name", ["t5-small", "marian"])
def test_every_protected_span_appears_once(tolka, marian_job, name):
    model = T5 if name == "t5-small" else ["-m", marian_job[0]]
    sources = [SPAN.sub(r"\1", line) for line in ANNOTATED_LINES]
    results = translate_text(tolka, model, "\n".join(sources))
    spans = [SPAN.findall(line) for line in ANNOTATED_LINES]
    for expected, result in zip(spans, results, strict=True):
        # Whether a name is protected depends on the vocabulary.
        checked = [span for span in expected if name == "t5-small" or not span.isalpha()]
        assert all(result["text"].count(span) == count for span, count in Counter(checked).items()), result

    total = sum(map(len, spans))
    fallback_count = sum(warning["kind"] == "span" for result in results for warning in result.get("warnings", []))
    raw = zip(spans, translate_text(tolka, model, "\n".join(sources), "--raw"), strict=True)
    preserved_count = sum(
        result["text"].count(span) == expected.count(span) for expected, result in raw for span in expected
    )
    print(f"{name}: of {total} spans, {fallback_count} used the last fallback; --raw preserves {preserved_count}")
    assert name != "t5-small" or fallback_count < MAX_FALLBACK_FRACTION * total


def test_sentences_and_digits_are_preserved(tolka):
    sentences = ["The ferry left.", "Rain fell.", "We waited.", "A dog barked.", "The shop shut.", "Night came."]
    lines = [" ".join(sentences), "The depot counted 771003 crates and 90012 sacks.", *sentences]
    paragraph, numbers, *sentence_translations = (
        result["text"] for result in translate_text(tolka, T5, "\n".join(lines))
    )
    assert paragraph == " ".join(sentence_translations)
    assert re.sub(r"\D", "", numbers) == "77100390012"


def test_out_of_vocabulary_letter_is_not_dropped(tolka):
    assert translate_text(tolka, T5, "Open it.", "--beam=1", "--raw")[0]["text"] == "ffnen Sie es."
    results = translate_text(tolka, T5, "Open it.\nAustria\nEgypt", "--beam=1")
    assert [result["text"] for result in results] == ["Öffnen Sie es.", "Österreich", "Ägypten"]


@pytest.mark.parametrize("beam", ["--beam=1", "--beam=4"])
def test_guards_repair_sentences_without_warnings(tolka, beam):
    expected = {
        "THE BRIDGE IS TOO WEAK FOR HEAVY TRUCKS.": "DIE BRÜCKE IST",
        "The car\u00adpet in the bed\u00adroom is wet.": "Teppich",
        "Rename water.csv to milk.csv.": "water.csv .* milk.csv",
        "We talked about #freedom yesterday.": "#freedom",
        "The bag weighs 40\u00a0kg.": "40\u00a0kg",
        "Get $20 off your first order.": "Bestellung",
        "near the station.": "^In der Nähe des Bahnhofs.$",
        "The tower is 300 feet tall.": "300 Fuß",
        "It`s a small house and he`s not at home.": "kleines Haus",
        "OK": "^OK$",
        "New York": "^New York$",
    }
    for pattern, result in zip(expected.values(), translate_text(tolka, T5, "\n".join(expected), beam), strict=True):
        assert re.search(pattern, result["text"]), result
        assert "warnings" not in result


def test_glossary_keeps_free_translation_that_has_the_term(tolka, tmp_path):
    glossary = tmp_path / "terms.tsv"
    glossary.write_text("account\tKonto\ndelete\tlöschen\nhouses\tHaus\nsign in\tanmelden\n", encoding="utf-8")
    text = "Delete your account.\nThe houses are old.\nSign in to your bank account."
    assert translate_text(tolka, T5, text, "--glossary", glossary) == translate_text(tolka, T5, text)


def test_glossary_terms_agree_with_their_articles(tolka, tmp_path):
    glossary = tmp_path / "terms.tsv"
    glossary.write_text("".join(f"{source}\t{target}\n" for _, source, target, _ in TERMS), encoding="utf-8")
    results = translate_text(tolka, T5, "\n".join(case[0] for case in TERMS), "--beam=1", "--glossary", glossary)
    pairs = [(result["text"], *case[2:]) for case, result in zip(TERMS, results, strict=True)]
    assert all(target.lower() in text.lower() for text, target, _ in pairs), pairs
    ungrammatical = [text for text, _, phrase in pairs if phrase.lower() not in text.lower()]
    print(f"{len(TERMS) - len(ungrammatical)} of {len(TERMS)} terms agree with their articles: {ungrammatical}")
    assert len(TERMS) - len(ungrammatical) >= MIN_GRAMMATICAL_FRACTION * len(TERMS)
