"""Generates Word, PowerPoint and Excel files with python-docx, python-pptx and openpyxl."""

from pathlib import Path

import docx
import openpyxl
import pptx
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.text.paragraph import Paragraph
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.comments import Comment
from openpyxl.worksheet.table import Table
from pptx.util import Inches

LINK_URL = "https://example.org/garden"
FORMULA = '=COUNTIF(B2:B3,"open")'
NAMESPACES = nsdecls("w", "r") + ' xmlns:v="urn:schemas-microsoft-com:vml"'
REVISION_ATTRIBUTES = 'w:author="Ann Lee" w:date="2026-01-01T00:00:00Z"'


def format_run(text: str) -> str:
    return f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'


def format_field(instruction: str, result_xml: str) -> str:
    begin, separate, end = (f'<w:r><w:fldChar w:fldCharType="{name}"/></w:r>' for name in ("begin", "separate", "end"))
    return f'{begin}<w:r><w:instrText xml:space="preserve">{instruction}</w:instrText></w:r>{separate}{result_xml}{end}'


def append_xml(paragraph: Paragraph, *fragments: str) -> None:
    """Appends content for which python-docx has no API."""
    paragraph._p.extend(parse_xml(f"<w:p {NAMESPACES}>{''.join(fragments)}</w:p>"))


def write_docx(path: Path) -> None:
    document = docx.Document()
    page_field = format_field("PAGEREF _Toc1", format_run("1"))
    toc_entry = (
        f'<w:hyperlink w:anchor="_Toc1">{format_run("The new school")}<w:r><w:tab/></w:r>{page_field}</w:hyperlink>'
    )
    append_xml(document.add_paragraph(), format_field('TOC \\o "1-3"', toc_entry))
    bookmark = f'<w:bookmarkStart w:id="0" w:name="_Toc1"/>{format_run("The new school")}<w:bookmarkEnd w:id="0"/>'
    append_xml(document.add_heading(), bookmark)

    paragraph = document.add_paragraph("I have bought a ")
    paragraph.add_run("book").bold = True
    paragraph.add_run(" for the ")
    link_id = document.part.relate_to(LINK_URL, RELATIONSHIP_TYPE.HYPERLINK, is_external=True)
    append_xml(paragraph, f'<w:hyperlink r:id="{link_id}">{format_run("garden")}</w:hyperlink>', format_run("."))

    footnote = (
        f'<w:footnote w:id="1"><w:p><w:r><w:footnoteRef/></w:r>{format_run(" The water is cold.")}</w:p></w:footnote>'
    )
    footnotes_xml = f"<w:footnotes {NAMESPACES}>{footnote}</w:footnotes>".encode()
    footnotes = Part(PackURI("/word/footnotes.xml"), CONTENT_TYPE.WML_FOOTNOTES, footnotes_xml, document.part.package)
    document.part.relate_to(footnotes, RELATIONSHIP_TYPE.FOOTNOTES)
    reference = '<w:r><w:footnoteReference w:id="1"/></w:r>'
    append_xml(document.add_paragraph("We have seen the river"), reference, format_run(" today."))

    deletion = f'<w:del w:id="1" {REVISION_ATTRIBUTES}><w:r><w:delText>green</w:delText></w:r></w:del>'
    insertion = f'<w:ins w:id="2" {REVISION_ATTRIBUTES}>{format_run("red")}</w:ins>'
    append_xml(document.add_paragraph("The door is "), deletion, insertion, format_run("."))

    paragraph = document.add_paragraph("The ")
    document.add_comment(paragraph.add_run("house"), "This is a question.", author="Ann Lee")
    paragraph.add_run(" is small.")

    text_box = f"<v:textbox><w:txbxContent><w:p>{format_run('The city is big.')}</w:p></w:txbxContent></v:textbox>"
    append_xml(
        document.add_paragraph(), f'<w:r><w:pict><v:shape style="width:99pt">{text_box}</v:shape></w:pict></w:r>'
    )
    cells = document.add_table(1, 2).rows[0].cells
    cells[0].text, cells[1].text = "The price is high.", "12.50"
    document.sections[0].header.paragraphs[0].text = "The annual report"
    append_xml(document.sections[0].footer.paragraphs[0], format_run("Page "), format_field("PAGE", format_run("1")))
    document.save(str(path))


def write_pptx(path: Path) -> None:
    presentation = pptx.Presentation()
    slide = presentation.slides.add_slide(presentation.slide_layouts[1])
    slide.shapes.title.text = "The new school"
    paragraph = slide.placeholders[1].text_frame.paragraphs[0]
    for text in ("I have bought a ", "book", " for the ", "garden", "."):
        paragraph.add_run().text = text
    paragraph.runs[1].font.bold = True
    paragraph.runs[3].hyperlink.address = LINK_URL
    table = slide.shapes.add_table(1, 1, Inches(1), Inches(5), Inches(4), Inches(1)).table
    table.cell(0, 0).text = "The price is high."
    slide.notes_slide.notes_text_frame.text = "The water is cold."
    presentation.save(str(path))


def write_xlsx(path: Path) -> None:
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.title = "Orders"
    rich_text = CellRichText("The ", TextBlock(InlineFont(b=True), "house"), " is small.")
    for row in (["Question", "State", "Price"], ["The price is high.", "open", 12.5], [rich_text, "open", 3]):
        sheet.append(row)
    sheet.add_table(Table(displayName="Items", ref="A1:C3"))
    sheet["A5"], sheet["B5"] = "= The door is red.", FORMULA
    sheet["A5"].data_type = "s"
    sheet["A2"].comment = Comment("The water is cold.", "Ann Lee")
    sheet.oddHeader.center.text = "The annual report"
    workbook.save(path)
