"""Graphs to report on, and what a reader would see of a report."""

from google.protobuf import text_format
from markdown_it import MarkdownIt

from graphopt.schema import pb
from tests.support.hostile import HOSTILE
from tests.support.paths import ROOT

GOLDEN = ROOT / "tests" / "report" / "golden"
SUFFIXES = {"text": "txt", "markdown": "md", "json": "json"}


def hostile_graph(variant=0):
    """Every hostile string as a name, an op, an input, a device, an attr's name and an attr's value."""
    graph_def = pb.GraphDef()
    for index, text in enumerate(HOSTILE):
        node = graph_def.node.add(name=text, op=text, device=text * variant)
        node.attr[text].s = text.encode() + b"\xff" * variant
        if index:
            node.input.append("^" * variant + HOSTILE[index - 1])
    return graph_def


def write_hostile_graph(folder):
    path = folder / "hostile.pbtxt"
    path.write_text(text_format.MessageToString(hostile_graph(1)), encoding="utf-8")
    return path


def assert_inert_text(text):
    """Nothing that a terminal or a CI runner would act on."""
    for line in text.split("\n"):
        assert line.isprintable(), ascii(line)
        assert not line.lstrip().startswith("::") and "##[" not in line, line


def visible_markdown(markdown):
    """The words that a Markdown parser shows. Fails on any link, image, emphasis or HTML."""
    assert_inert_text(markdown)
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    blocks = parser.parse(markdown)
    allowed = ("heading", "paragraph", "inline", "bullet_list", "list_item", "table", "thead", "tbody")
    assert all(block.type.startswith((*allowed, "tr_", "th_", "td_")) for block in blocks)
    assert all(block.level <= 4 for block in blocks if block.type != "inline" and block.tag != "p")
    lines = []
    for block in blocks:
        if block.type == "inline":
            spans = [span for span in block.children if span.content or span.type != "text"]
            if spans and spans[0].type == "strong_open":  # our own label of a fact
                del spans[2], spans[0]
            assert {span.type for span in spans} <= {"text", "code_inline"}, block.content
            lines.append("".join(span.content for span in spans).replace("\u200b", ""))
    return "\n".join(lines)
