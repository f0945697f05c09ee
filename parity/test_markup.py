"""Markup projection on a real model. The sentences of formatting.en were written and labelled by a model.

In that file, `[words=patterns]` is an element, whose translation must match each space-separated pattern and have no
other words than function words. `[=pattern]` is a footnote mark, and the pattern matches the text that it must follow.
"""

import re
import subprocess
from pathlib import Path

import runners

LABEL_SYNTAX = re.compile(r"\[|=([^\[\]]*)\]|[^\[=]+")
FUNCTION_WORD = re.compile(
    r"d(er|ie|as|en|em|es)|ein(e[nmrs]?)?|sie|sich|es|zu[mr]?|[ai][nm]|auf|vo[nm]|f[üu]r|mit|per|über|als|seit|und"
    r"|hat|wird|werden|wurde",
    re.IGNORECASE,
)
MIN_ACCURACY = 0.95


def convert_to_html(line, labels):
    """Returns `line` as a paragraph, and appends the patterns of its elements to `labels`."""
    parts, open_elements = [], []
    for token in LABEL_SYNTAX.finditer(line):
        if token[0] == "[":
            open_elements.append((len(labels), len(parts)))
            labels.append(None)
            parts.append("")
        elif token[1] is None:
            parts.append(token[0])
        else:
            index, part_index = open_elements.pop()
            labels[index] = token[1].split()
            is_footnote = part_index == len(parts) - 1
            parts[part_index] = f"<sup id={index}>1" if is_footnote else f"<b id={index}>"
            parts.append("</sup>" if is_footnote else f"</b data-id={index}>")
    return f"<p>{''.join(parts)}</p>\n"


def remove_markup(html):
    return re.sub(r"<sup.*?</sup>|<.*?>", "", html)


def is_correct(page, index, patterns):
    if footnote := re.search(rf"<p>(.*)<sup id={index}>", page):
        return re.search(rf"(?:{patterns[0]})\w*$", remove_markup(footnote[1]), re.IGNORECASE) is not None
    content = remove_markup(re.search(rf"<b id={index}>(.*)</b data-id={index}>", page)[1])
    assert content.strip(), f"element {index} is empty"
    is_expected = re.compile("|".join(patterns), re.IGNORECASE).search
    words = re.findall(r"[\w-]+", content)
    has_all_patterns = all(re.search(pattern, content, re.IGNORECASE) for pattern in patterns)
    return has_all_patterns and all(is_expected(word) or FUNCTION_WORD.fullmatch(word) for word in words)


def measure_accuracy(command, lines):
    labels = []
    source = "".join(convert_to_html(line, labels) for line in lines)
    page = subprocess.run([*command, "--html"], input=source, capture_output=True, text=True, check=True).stdout
    errors = [index for index, patterns in enumerate(labels) if not is_correct(page, index, patterns)]
    for index in errors:
        print(labels[index], re.search(rf".* id={index}>.*", page)[0])
    print(f"{len(labels) - len(errors)} of {len(labels)} elements in {len(lines)} sentences are on their words")
    return 1 - len(errors) / len(labels)


def test_formatting_lands_on_the_matching_words(tolka):
    lines = runners.read_lines(Path(__file__).with_name("formatting.en"))
    command = [tolka.binary, "translate", "-m", "google-t5/t5-small", "--to", "de"]
    assert measure_accuracy(command, lines) >= MIN_ACCURACY
