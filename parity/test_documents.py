"""Translates generated documents with t5-small, and checks the outputs with independent readers."""

import gettext
import subprocess
import zipfile
from xml.etree import ElementTree

import docx
import office_files
import openpyxl
import pptx
import pysubs2
import pytest
import requests
from markdown_it import MarkdownIt

from bench import serving

MODEL_FLAGS = ["-m", "google-t5/t5-small"]
TIMEOUT_SECONDS = 120
MARKDOWN = f"""\
# The new school

I have bought a **book** for the [garden]({office_files.LINK_URL}).

- The door is `red`.

| Question | Price |
|---|--:|
| The price is high. | 12.50 |

```sh
echo The house is small.
```
"""
SUBRIP = """\
1
00:00:01,000 --> 00:00:02,500
The <i>house</i> is small.

2
00:00:03,000 --> 00:00:04,000
I have bought a book

3
00:00:04,100 --> 00:00:05,000
for the garden.
"""
CATALOG = r"""msgid ""
msgstr ""
"Project-Id-Version: shop 1.0\n"
"PO-Revision-Date: 2026-01-01 00:00+0000\n"
"Last-Translator: Ann Lee <ann@example.org>\n"
"Language-Team: German <de@example.org>\n"
"Language: de\n"
"MIME-Version: 1.0\n"
"Content-Type: text/plain; charset=UTF-8\n"
"Content-Transfer-Encoding: 8bit\n"
"Plural-Forms: nplurals=2; plural=(n != 1);\n"

msgid "The water is cold.\n"
msgstr ""

#, c-format
msgid "I have %d book."
msgid_plural "I have %d books."
msgstr[0] ""
msgstr[1] ""
"""


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("input")
    office_files.write_docx(directory / "report.docx")
    office_files.write_pptx(directory / "slides.pptx")
    office_files.write_xlsx(directory / "orders.xlsx")
    for name, text in {"guide.md": MARKDOWN, "film.srt": SUBRIP, "shop.po": CATALOG}.items():
        (directory / name).write_text(text)
    return directory


@pytest.fixture(scope="module")
def output_directory(tolka, input_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("output")
    command = [tolka.binary, "translate", *MODEL_FLAGS, "--to", "de", input_directory, "-o", directory]
    subprocess.run(command, check=True, timeout=TIMEOUT_SECONDS)
    return directory


def collect_text(element, xpath="."):
    return "".join(element.xpath(f"{xpath}//w:t/text()"))


def test_docx_formatting_follows_its_words(output_directory):
    document = docx.Document(output_directory / "report.docx")
    _, _, formatted, annotated, revised, commented, _ = document.paragraphs
    assert formatted.text == "Ich habe ein Buch für den Garten gekauft."
    assert [run.text for run in formatted.runs if run.bold] == ["Buch"]
    assert [(link.text, link.url) for link in formatted.hyperlinks] == [("Garten", office_files.LINK_URL)]
    assert collect_text(annotated._p, "w:r[w:footnoteReference]/preceding-sibling::w:r").endswith("Fluss")
    assert [collect_text(revised._p, "w:ins"), revised._p.xpath("w:del//w:delText/text()")] == ["rot", ["green"]]
    in_comment_range = "w:r[preceding-sibling::w:commentRangeStart and following-sibling::w:commentRangeEnd]"
    assert collect_text(commented._p, in_comment_range) == "Haus"


def test_docx_text_is_translated_in_every_part(output_directory):
    path = output_directory / "report.docx"
    document = docx.Document(path)
    assert [paragraph.text for paragraph in document.paragraphs[:2]] == ["Die neue Schule\t1", "Die neue Schule"]
    assert [cell.text for cell in document.tables[0].rows[0].cells] == ["Der Preis ist hoch.", "12.50"]
    assert collect_text(document.element, ".//w:txbxContent") == "Die Stadt ist groß."
    assert [(comment.author, comment.text) for comment in document.comments] == [("Ann Lee", "Das ist eine Frage.")]
    assert document.sections[0].header.paragraphs[0].text == "Der Jahresbericht"
    assert document.sections[0].footer.paragraphs[0].text == "Seite 1"
    with zipfile.ZipFile(path) as archive:
        assert "".join(ElementTree.fromstring(archive.read("word/footnotes.xml")).itertext()) == " Das Wasser ist kalt."
    assert document.styles.element.xpath("w:docDefaults//w:lang/@w:val") == ["de-DE"]


def test_docx_fields_keep_their_order_and_no_run_is_empty(input_directory, output_directory):
    source, output = (
        docx.Document(directory / "report.docx").element for directory in (input_directory, output_directory)
    )
    field_codes = ".//w:fldChar/@w:fldCharType | .//w:instrText/text()"
    assert output.xpath(field_codes) == source.xpath(field_codes)
    assert output.xpath(".//w:r[not(*[not(self::w:rPr)])] | .//w:t[not(text())]") == []
    assert output.xpath(".//w:rPr[parent::w:r][preceding-sibling::*] | .//w:pPr[preceding-sibling::*]") == []


def test_pptx_slides_tables_and_notes_are_translated(output_directory):
    (slide,) = pptx.Presentation(output_directory / "slides.pptx").slides
    title, body, table_frame = slide.shapes
    assert [title.text, body.text] == ["Die neue Schule", "Ich habe ein Buch für den Garten gekauft."]
    runs = body.text_frame.paragraphs[0].runs
    assert [run.text for run in runs if run.font.bold] == ["Buch"]
    assert [run.text for run in runs if run.hyperlink.address == office_files.LINK_URL] == ["Garten"]
    assert table_frame.table.cell(0, 0).text == "Der Preis ist hoch."
    assert slide.notes_slide.notes_text_frame.text == "Das Wasser ist kalt."


def test_xlsx_keeps_formulas_and_the_values_that_they_compare(output_directory):
    sheet = openpyxl.load_workbook(output_directory / "orders.xlsx", rich_text=True)["Orders"]
    assert [cell.value for cell in sheet[2]] == ["Der Preis ist hoch.", "open", 12.5]
    assert [cell.value for cell in sheet[1]] == sheet.tables["Items"].column_names
    assert sheet["A1"].value == "Anfrage"
    assert str(sheet["A3"].value) == "Das Haus ist klein."
    assert [block.text for block in sheet["A3"].value if getattr(block, "font", None) and block.font.b] == ["Haus"]
    assert (sheet["A5"].value, sheet["A5"].data_type) == ("= Die Tür ist rot.", "s")
    assert (sheet["B5"].value, sheet["B5"].data_type) == (office_files.FORMULA, "f")
    assert [sheet["A2"].comment.text, sheet.oddHeader.center.text] == ["Das Wasser ist kalt.", "Der Jahresbericht"]


def test_markdown_keeps_its_structure_and_code(output_directory):
    parser, output = MarkdownIt("commonmark").enable("table"), (output_directory / "guide.md").read_text()
    assert [token.type for token in parser.parse(output)] == [token.type for token in parser.parse(MARKDOWN)]
    html = parser.render(output)
    expected_fragments = [
        "<h1>Die neue Schule</h1>",
        f'Ich habe ein <strong>Buch</strong> für den <a href="{office_files.LINK_URL}">Garten</a> gekauft.',
        "<li>Die Tür ist <code>red</code>.</li>",
        "<td>Der Preis ist hoch.</td>",
        "echo The house is small.",
    ]
    assert [fragment for fragment in expected_fragments if fragment not in html] == [], html


def test_subtitles_keep_their_times_and_translate_a_sentence_across_cues(output_directory):
    source, output = pysubs2.SSAFile.from_string(SUBRIP), pysubs2.load(output_directory / "film.srt")
    assert [(cue.start, cue.end) for cue in output] == [(cue.start, cue.end) for cue in source]
    assert output[0].text == r"Das {\i1}Haus{\i0} ist klein."
    assert f"{output[1].text} {output[2].text}" == "Ich habe ein Buch für den Garten gekauft."


def test_msgfmt_accepts_every_translated_message(output_directory, tmp_path):
    command = ["msgfmt", "-c", "-o", tmp_path / "shop.mo", output_directory / "shop.po"]
    subprocess.run(command, check=True, timeout=TIMEOUT_SECONDS)
    with (tmp_path / "shop.mo").open("rb") as file:
        catalog = gettext.GNUTranslations(file)
    assert catalog.gettext("The water is cold.\n") == "Das Wasser ist kalt.\n"
    plural_forms = [catalog.ngettext("I have %d book.", "I have %d books.", count) for count in (1, 2)]
    assert plural_forms == ["Ich habe %d Buch.", "Ich habe %d Bücher."]


def test_translate_file_endpoint_equals_the_command(tolka, input_directory, output_directory):
    with serving.start_server([str(tolka.binary), "serve", *MODEL_FLAGS]) as server:
        response = requests.post(
            f"http://127.0.0.1:{server.port}/translate_file",
            data={"source": "en", "target": "de"},
            files={"file": ("report.docx", (input_directory / "report.docx").read_bytes())},
            timeout=TIMEOUT_SECONDS,
        )
        assert response.ok, response.text
        download = requests.get(response.json()["translatedFileUrl"], timeout=TIMEOUT_SECONDS)
    assert download.content == (output_directory / "report.docx").read_bytes()
