"""Writes each fuzz target's seed corpus and dictionary: `seeds.py TOLKA_BINARY OUTPUT_DIRECTORY`."""

import json
import re
import struct
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "crates/tolka/tests/fixtures"
MODELS = [ROOT / "fixtures" / name for name in ["marian-spm", "marian-prenorm", "hf-marian", "t5"]] + [
    FIXTURES / name
    for name in [
        "factory/firefox",
        "families/bert-sentences",
        "families/gpt2",
        "families/roberta-classifier",
        "multilingual/m2m-100",
        "recurrent/s2s-lstm/model.npz",
        "recurrent/char-s2s/model.npz",
        "recurrent/transformer-ssru/model.npz",
    ]
]
# Larger inputs are slow, and most of their mutations fall on weights.
MAX_SEED_BYTES = 16384
BOUNDARY_VALUES = [
    0,
    -1,
    255,
    65536,
    2**31 - 1,
    2**31,
    2**32,
    2**62,
    2**63 - 1,
    -(2**63),
    2**64 - 1,
    "1e39",
    "nan",
    "-inf",
]
PROSE = "Dr. Roy sent 1,200.50 € to a@b.org, see https://b.org/x?y=1 … “Go!” %s {name} %1$d 😀 出る。 Łó"


def run_tolka(*arguments: str | Path) -> str:
    return subprocess.run([sys.argv[1], *arguments], capture_output=True, text=True).stdout


def read_files(*patterns: str) -> list[bytes]:
    return [path.read_bytes() for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def generate_marian_bin_seeds() -> Iterator[bytes]:
    """One item of each type, then a table of all."""
    items = [(b"special:model.yml", 0x101, [20], b"type: s2s\ndim: [1]\n\0"), (b"b", 0x404, [1, 2], bytes(8))]
    for code, size in [(0x10001, 16), (0x10002, 16), (0x4101, 2), (0x402, 2), (0x108, 1), (0x802, 1)]:
        items.append((b"Wemb%x" % code, code, [size, size], b"\1" * (size * size * (code & 0xFF) + 4)))
    for selected in [*([item] for item in items), items[:-1]]:
        table = [struct.pack("<4Q", len(name) + 1, code, len(shape), len(data)) for name, code, shape, data in selected]
        names = [name + b"\0" for name, *_ in selected]
        shapes = [struct.pack(f"<{len(shape)}i", *shape) for _, _, shape, _ in selected]
        yield b"".join(
            [struct.pack("<2Q", 1, len(selected)), *table, *names, *shapes, bytes(8), *(c[3] for c in selected)]
        )


@cache
def collect_node_cases() -> list[bytes]:
    """ONNX's node cases: unchanged, with all inputs constant, and with only a dynamically shaped first input."""
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    models = []
    for case in (case for case in cases if "expanded" not in case.name):
        models.append(case.model.SerializeToString())
        for input_count in [0, 1]:
            model = onnx.load_from_string(case.model.SerializeToString())
            for value, array in list(zip(model.graph.input, case.data_sets[0][0], strict=False))[input_count:]:
                if isinstance(array, np.ndarray | np.generic):
                    model.graph.initializer.append(convert_to_tensor(np.asarray(array), value.name))
            for dim in (dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim):
                dim.dim_param = "n"
            models.append(model.SerializeToString())
    return [model for model in models if len(model) < MAX_SEED_BYTES // 8]


def convert_to_tensor(array: Any, name: str) -> Any:
    """Stores sizes and indices as int64 fields rather than raw bytes, so that the mutator can change them."""
    if array.dtype == np.int64:
        return onnx.helper.make_tensor(name, onnx.TensorProto.INT64, array.shape, array.flatten())
    return numpy_helper.from_array(array, name)


def generate_graph_text_seeds() -> Iterator[bytes]:
    """The graphs in the tests and docs, each kind of node of the tiny models on its own, and imported ONNX cases."""
    for source in read_files("crates/*/tests/**/*.rs", "docs/**/*.md"):
        yield from re.findall(rb'tolka graph 1 \{.*?\}(?=\s*(?:"|```))', source, re.DOTALL)
    graphs_by_op = {}
    for model in MODELS:
        listing = run_tolka("inspect", model, "--passes")
        for graph in re.findall(r"^tolka graph.*?^\}", listing, re.DOTALL | re.MULTILINE):
            types = dict(re.findall(r"^  %(\d+) = .*? : (\w+\[.*?\])", graph, re.MULTILINE))
            for node, op, operands in re.findall(
                r"^  %\d+ = ((\w+)\((.*?)\).*(?:\n    .*|\n  \}.*)*)", graph, re.MULTILINE
            ):
                inputs = [
                    f'%{index} = input "{index}" : {types.get(index)}\n'
                    for index in set(re.findall(r"%(\d+)", operands))
                ]
                graphs_by_op[op, len(inputs)] = f'tolka graph 1 {{\n{"".join(inputs)}%y = {node}\noutput "y" = %y\n}}'
    graphs = list(graphs_by_op.values())
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        for case in collect_node_cases()[::4]:
            Path(file.name).write_bytes(case)
            graphs.append(run_tolka("inspect", file.name, "--graph"))
    for graph in graphs:
        yield strip_result_types(re.sub(r"constant (.*) = #\d+", r"input \1", graph)).encode()


def strip_result_types(graph: str) -> str:
    """Removes the result types of ops, which almost any mutation would invalidate."""
    return re.sub(r"(?<=[)}]) : .*\]", "", graph)


def generate_bundle_seeds() -> Iterator[bytes]:
    """Each usage of the tiny models, in the form that the target describes."""
    yield b"\x89tolka\r\n\1\0\0\0...." + struct.pack("<3Q", 2, 2, 1) + b"{}".ljust(25)
    for model in MODELS:
        with tempfile.TemporaryDirectory() as directory:
            run_tolka("compile", model, "-o", f"{directory}/bundle")
            data = Path(directory, "bundle").read_bytes()
        (count,) = struct.unpack_from("<Q", data, 16)
        offset, sections = 24 + 8 * count, []
        for length in struct.unpack_from(f"<{count}Q", data, 24):
            sections.append(data[offset : offset + length])
            offset = -(-(offset + length) // 64) * 64
        for entry in json.loads(sections[0])["usages"]:
            yield from generate_usage_seeds(entry, sections[1:])


def generate_usage_seeds(entry: dict[str, Any], blobs: list[bytes]) -> Iterator[bytes]:
    """Yields the usage with its own graph and with a minimal lookup graph, so that mutations hit the other sections."""
    vocabularies = [blobs[index] for index in [*entry["sources"], entry["target"]] if index is not None]
    graph, source_count = strip_result_types(blobs[entry["graph"]].decode()), len(entry["sources"])
    variants = [(graph, entry["tensors"])]
    if vocab_match := re.search(rb'f32\[~target, (\d+)\]\n  output "logits"', blobs[entry["graph"]]):
        inputs, table = (
            "\n".join(re.findall(r"%\d+ = input .*\[~\w+\]$", graph, re.MULTILINE)),
            [int(vocab_match[1]), 1],
        )
        nodes = f'%w = constant "w" : f32{table} = #0\n%x = lookup(%w, %t)\n%v = transpose(%w) {{order = [1, 0]}}'
        inputs = re.sub(r'%\d+(?= = input "target")', "%t", inputs)
        graph = f'tolka graph 1 {{\n{inputs}\n{nodes}\n%y = matmul(%x, %v)\noutput "logits" = %y\n}}'
        variants.append((graph, [{"dtype": "f32", "shape": table}]))
    for graph, tensors in variants:
        texts = list(dict.fromkeys([graph.encode(), *vocabularies]))
        indices = [texts.index(vocabulary) for vocabulary in vocabularies]
        stored = [tensor | {"blob": index} for index, tensor in enumerate(tensors, len(texts))]
        target = indices[source_count] if len(indices) > source_count else None
        remapped = entry | {
            "graph": 0,
            "sources": indices[:source_count],
            "target": target,
            "tensors": stored,
            "shortlist": None,
        }
        header = json.dumps({"format": "bundle", "version": 1, "usages": [remapped]}, separators=(",", ":"))
        yield b"\n\0\n".join([header.encode(), *texts, *[b""] * len(stored)])


def generate_html_seeds() -> Iterator[bytes]:
    for page in [
        f"<html lang=en dir=ltr><meta name=description content='a b'><p title=c>{PROSE}<br><q lang=fr>oui</q>",
        "<span><a>Up</a></span> | <a class=badge>Go</a><input type=radio> No<sup>1</sup><option>Red<tt>a</tt>",
        "---\na: b\n---\n<a {% if a %}title='x {{ f(\"<b>\") }}'{% endif %}>day{% if n %}s{% endif %} {# c #}",
        "<%@ page %><c:out value='${a}'/> b <%= c %> d <?php echo '?>'; // e ?> f\n@if (a) { g @Model.H } else {}",
        '<html xmlns="http://www.w3.org/1999/xhtml"><title/><p>caf&eacute; &a; <![CDATA[b]]><!--c--></p></html>',
    ]:
        yield page.encode()


def generate_ooxml_seeds() -> Iterator[bytes]:
    def format_run(text: str, properties: str = "") -> str:
        return f"<w:r><w:rPr>{properties}</w:rPr><w:t>{text}</w:t></w:r>"

    def format_field(instruction: str, result: str) -> str:
        begin, separate, end = (f"<w:fldChar w:fldCharType='{name}'/>" for name in ["begin", "separate", "end"])
        return f"<w:r>{begin}<w:instrText>{instruction}</w:instrText>{separate}</w:r>{result}<w:r>{end}</w:r>"

    plain, bold = format_run("The old mill "), format_run("is shut.", "<w:b/><w:rtl/><w:lang w:val='en'/>")
    paragraphs = [
        f"<w:pPr><w:bidi w:val='0'/></w:pPr>{plain}<w:r><w:br/><w:noBreakHyphen/></w:r>{bold}",
        f"<w:bookmarkStart w:id='1'/><w:hyperlink w:tooltip='Go'>{plain}</w:hyperlink><w:bookmarkEnd w:id='1'/>{bold}",
        f"<w:del>{plain}</w:del><w:sdt><w:sdtContent>{bold}</w:sdtContent></w:sdt>{format_field('PAGE', plain)}",
        format_run("H") + format_run("2", "<w:vertAlign w:val='subscript'/>") + format_field("HYPERLINK", plain),
        format_field("TOC", f"{format_run('1.2 ')}{plain}<w:r><w:tab/></w:r>") + f"</w:p><w:p><w:pPr/>{plain}",
        f"{plain}<w:r><w:pict><docPr descr='A mill'/><w:txbxContent><w:p>{bold}</w:p></w:txbxContent></w:pict></w:r>",
    ]
    seeds = [f"w<w:p>{paragraph}</w:p>\0<w:style w:styleId='Code'/>" for paragraph in paragraphs] + [
        "p<a:p><a:pPr algn='l'/><a:r><a:rPr b='1' lang='en'/><a:t>A mill</a:t></a:r><a:br/><a:fld/></a:p>",
        "x<c t='str'><f>COUNTIF(T[Cost],\"a*\")</f></c><headerFooter><oddHeader>&amp;L&amp;12Page &amp;P</oddHeader>"
        "</headerFooter><dataValidation prompt='Pick one'/>\0"
        "<si><t>Name</t></si><si><r><rPr><b/></rPr><t>An_x000D_</t></r><r><t> old mill</t></r><rPh/></si>"
        "<threadedComment><text>Ask @Bo</text>"
        "<mentions><mention startIndex='4' length='3'/></mentions></threadedComment>"
        "\0<tableColumns><tableColumn name='Name' totalsRowLabel='Sum'/></tableColumns>",
    ]
    yield from (seed.encode() for seed in seeds)


def generate_epub_seeds() -> Iterator[bytes]:
    parts = [
        "<container><rootfile full-path='a.opf'/></container>",
        "<package version='3.0' xml:lang='en'><metadata><title>A\nmill</title><language>en</language></metadata>"
        "<manifest><item href='a.ncx' media-type='application/x-dtbncx+xml'/>"
        "<item href='%61.xhtml' media-type='application/xhtml+xml'/></manifest>"
        "<spine page-progression-direction='ltr'/><guide><reference title='Start'/></guide></package>",
        "<ncx xml:lang='en'><navLabel><text>Start</text></navLabel></ncx>",
        "<html lang='en'><p>The <i>old</i> mill.</p></html>",
        "<encryption><EncryptedData><EncryptionMethod Algorithm='http://www.idpf.org/2008/embedding'/>"
        "<CipherData><CipherReference URI='a.ncx'/></CipherData></EncryptedData></encryption>",
    ]
    yield from ("\0".join(parts[:count]).encode() for count in [4, 5])


def generate_ass_seeds() -> Iterator[bytes]:
    header = "[Script Info]\n\n[Events]\nFormat: Layer, Start, End, Style, Effect, Text\n"
    for text in [PROSE, r"{\an8}a {\i1}big\Nold{\i0}\hhouse...", r"{\k10}la{\k20}la", r"{\p1}m 0 0{\p0}go {note}on"]:
        yield f"{header}Dialogue: 0,0:00:01.00,0:00:02.00,A,,{text}\nDialogue: 0,0:00:02.00,0:00:03.00,A,,end.".encode()


def generate_wrapped_seeds() -> Iterator[bytes]:
    for text in ["===\nUse\n===", "> 1. An inter-\n>    national firm.", "a   b\n\n    make\n```\nx\n```\n-- \nAnn"]:
        yield f"The council has not\npaid for the new roof.\n\n{text}\n".encode()


def generate_csv_seeds() -> Iterator[bytes]:
    for text in ['sep=,\nid,text\n1,"a ""b""\nc"\n2, =x\n', "\ufeffTitle;\r\ntext;n\r\nred, door;1\r\n", "Go on.\t1\n"]:
        yield text.encode()


def generate_odf_seeds() -> Iterator[bytes]:
    styles = (
        '<office:automatic-styles><style:style style:name="B" style:family="text"><style:text-properties '
        'fo:font-weight="bold" fo:language="en" rsid="1"/><style:paragraph-properties style:writing-mode="lr-tb"/>'
        "</style:style></office:automatic-styles>"
    )
    bold = '<text:span text:style-name="B">big </text:span>'
    for body in [
        f'<text:p>{PROSE}<text:s text:c="3"/><text:span>a {bold}{bold}</text:span>mill<text:line-break/>ok</text:p>',
        '<text:p><text:bookmark-start text:name="a"/>See<text:note><text:p>this</text:p></text:note> <text:a>it'
        '</text:a><text:bookmark-end text:name="a"/> on <text:date>May</text:date><text:s/></text:p>',
        "<text:index-body><text:p>1 Map 2<text:tab/>iv</text:p></text:index-body>"
        "<text:h>Map <text:sequence>2</text:sequence></text:h>",
        '<table:table-cell office:value-type="string" office:string-value="red"><text:p>red</text:p></table:table-cell>'
        """<table:table-cell table:formula='of:=COUNTIF([.A1];"b*")'/>""",
    ]:
        yield (styles + body).encode()


def generate_xliff_seeds() -> Iterator[bytes]:
    codes = 'A <g id="1">big <x id="START_LINK"/>old<x id="CLOSE_LINK"/></g> <bpt id="2">b</bpt>mill<ept id="2"/>'
    for source in [PROSE, codes, '<![CDATA[a <b>]]>\n <sc id="1"/>b<ec startRef="1"/><mrk mtype="seg" mid="1">c</mrk>']:
        for target in ["", '<target state="new">Old<mrk mtype="seg" mid="1"/></target>', f"<target>{codes}</target>"]:
            pair = f"<source>{source}</source>{target}"
            yield f'<xliff version="1.2"><file><body><trans-unit>{pair}</trans-unit></body></file></xliff>'.encode()
            yield f'<xliff version="2.0" trgLang="de"><unit><segment>{pair}</segment></unit></xliff>'.encode()
        variants = "".join(f'<tuv xml:lang="{language}"><seg>{source}</seg></tuv>' for language in ["en", "de"])
        yield f'<tmx><header srclang="de"/><tu>{variants}</tu></tmx>'.encode()


def generate_markdown_seeds() -> Iterator[bytes]:
    for text in [
        f"---\ntitle: Home\n---\n# Set up {{#id}}\n\n{PROSE}\n\n## Use\n\n[up](#use 'up') ![*a*][id]\n\n[id]: a\n",
        "+++\ntitle = 'Home'\n+++\n> [!NOTE]\n> - [x] a **b _old_**\n>   ~~house~~[^1]  \n>   `a` $b$\n\n[^1]: note\n",
        '| a | <b title="c">d</b> |\n|-|-|\n| [id] | https://a.example |\n\n> <p>red\n> door</p>\n\n[id]: a\n',
        '!!! note "Title"\n    {% if a %}red{% else %}{{ b }}{% endif %}\n\n:::tip[Title]\n[[a]] ==b==\n:::\nA\n: b\n',
        "{{< highlight c >}}\na\n{{< /highlight >}}\n<kbd>a</kbd> \\(b\\) &amp; \\* <br> c\n{: .d}\n\n$$\ne\n$$\n",
    ]:
        yield from (item.encode() for item in [text, "\ufeff" + text.replace("\n", "\r\n")])


def generate_yaml_seeds() -> Iterator[bytes]:
    for text in [
        "en:\n  files:\n    one: One file\n    other: &a '%{count} files' # note\n  copy: *a\n",
        '- {one: File, other: Files}\n- [Open, "Say \\"hi\\"\n  now"]\n- ? key\n  : !!str no\n---\nred\n  door\n',
        "one: |+\n  It has not\n  paid.\n\nother: >2-\n   Red\n  door\n\n  opens.\n",
    ]:
        yield from (item.encode() for item in [text, "\ufeff" + text.replace("\n", "\r\n")])


def generate_subtitle_seeds() -> Iterator[bytes]:
    for text in [PROSE, "{\\an8}<i>a big\nold <b>house</b></i>", "- who\nANN: me &amp; <v Bo>you<00:01.500> too"]:
        srt = f"1\n00:00:01,000 --> 00:00:02,000\n{text}\n\n2\n00:00:03,000 --> 00:00:04,000 X1:5\nEnd.\n"
        vtt = f"WEBVTT\n\nNOTE a\n\nname\n00:01.000 --> 00:02.000 align:start\n{text}\n"
        yield from (item.encode() for item in [srt, vtt, "\ufeff" + srt.replace("\n", "\r\n")])
    yield b"WEBVTT\n\n0:01.0 --> 0:02.0\nshe has\n\n0:02.0 --> 0:03.0\nshe has\nnot<0:02.5><c> paid</c>\n"


def generate_po_seeds() -> Iterator[bytes]:
    header = 'msgid ""\nmsgstr "Language: \\n"\n"Plural-Forms: nplurals=3; plural=n%3;\\n"\n\n'
    for entry in [
        f'#: a.c:1\n#, c-format\nmsgid "{PROSE}"\nmsgstr ""\n',
        'msgid "a cat"\nmsgid_plural "%d cats"\nmsgstr[0] ""\nmsgstr[1] ""\n\n#~ msgid "gone"\n#~ msgstr ""\n',
        'msgctxt "menu"\r\nmsgid "E&xit"\r\nmsgstr ""\r\nmsgid ""\r\n"\\t\\"5%%\\101\\x42\\n"\r\nmsgstr "done"',
    ]:
        yield from [entry.encode(), (header + entry).encode()]


def generate_json_seeds() -> Iterator[bytes]:
    documents: list[object] = [
        {"@@locale": "en", "a": PROSE, "@a": {"description": "b c"}, "d": [1, None, ["e | $t(f) g | @:h.i j"]]},
        {"day_one": "a day", "b": {"one": "a", "other": "b"}, "day_other": "{{count}} days"},
        {"a": {"message": "hi $USER$", "description": "b c"}},
        [{"id": "a", "defaultMessage": "b c"}],
    ]
    for document in documents:
        yield from [json.dumps(document).encode(), json.dumps(document, indent=1, ensure_ascii=False).encode()]
    yield b"// a\n{b: 'it\\'s \\/', /* c */ d: [0x1,],}\n[\"e\"]"


def generate_android_seeds() -> Iterator[bytes]:
    for resource in [
        f'<string name="a">{PROSE}</string><string-array><item>@string/a</item><item>b</item></string-array>',
        "<string>\"it's  <xliff:g>%s'</xliff:g>\" <b>a\\n\\u00e9</b><br/>&app;<!-- c --><p>5% b</p></string>",
        '<string><![CDATA[<a href="b">c\\\'</a>]]></string><item type="string" translatable="false">d</item>',
        '<plurals>\n <item quantity="one">a day</item>\n <item quantity="other">%d days</item>\n</plurals>',
    ]:
        yield f'<resources xmlns:xliff="x" tools:locale="en">{resource}</resources>'.encode()


SEEDS: dict[str, Callable[[], Iterable[bytes]]] = {
    "marian_bin": generate_marian_bin_seeds,
    "shortlist": lambda: [*read_files("crates/tolka/tests/fixtures/*/lex.*"), b"a b 0.5\r\nNULL b 1\nc b 1e-3"],
    "sentencepiece": lambda: read_files("crates/text/tests/fixtures/*.spm", "fixtures/*/*.spm"),
    "layout": lambda: [b"TB[a=64]C\nC*T", b"N[cpu:packed=8][a=32] C\ncpu:packed= 4", b"NHWC\na= 16"],
    "graph_text": generate_graph_text_seeds,
    "bundle": generate_bundle_seeds,
    "onnx": lambda: read_files("crates/tolka/tests/fixtures/onnx/*.onnx") + collect_node_cases(),
    "html": generate_html_seeds,
    "ooxml": generate_ooxml_seeds,
    "epub": generate_epub_seeds,
    "odf": generate_odf_seeds,
    "xliff": generate_xliff_seeds,
    "markdown": generate_markdown_seeds,
    "yaml": generate_yaml_seeds,
    "subtitles": generate_subtitle_seeds,
    "ass": generate_ass_seeds,
    "wrapped": generate_wrapped_seeds,
    "csv": generate_csv_seeds,
    "po": generate_po_seeds,
    "json": generate_json_seeds,
    "android": generate_android_seeds,
}

for target, generate in SEEDS.items():
    corpus, dictionary = Path(sys.argv[2], target), {str(value).encode() for value in BOUNDARY_VALUES}
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seed for seed in generate() if len(seed) <= MAX_SEED_BYTES):
        (corpus / f"seed-{index}").write_bytes(seed)
        dictionary.update(re.findall(rb"\b(?!test_)[A-Za-z][A-Za-z_]{2,24}\b", seed))
    corpus.with_suffix(".dict").write_bytes(b"".join(b'"%s"\n' % word for word in sorted(dictionary)))
