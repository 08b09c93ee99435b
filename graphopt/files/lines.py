"""Where each node stands in a text file, for findings that point at a line."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from google.protobuf import text_encoding

from graphopt.files.errors import ReadError
from graphopt.files.forms import model_file
from graphopt.files.text_parsing import STRING_OR_COMMENT, read_text

_TOKEN = re.compile(STRING_OR_COMMENT + r"|[\w.+-]+|[{}<>\n]")


@dataclass
class _Block:
    """One message of the text, with the few values that say which node, function or MetaGraph it is."""

    kind: str
    line: int
    parent: "_Block | None" = None
    name: str = ""
    tags: set[str] = field(default_factory=set)


def node_lines(
    path: str | os.PathLike[str], *, tags: Collection[str] | None = None
) -> dict[tuple[str | None, str], int]:
    """(function or None, node name) -> the line that opens the node. Empty for a binary file.

    A repeated name gets its first line. `tags` picks among a SavedModel's MetaGraphs.
    """
    file = model_file(Path(path)) or Path(path)
    if not os.path.isfile(file):  # a pipe cannot be read a second time
        return {}
    try:
        with file.open("rb") as stream:
            if b"\x12" in stream.peek():  # the tag of a node's op
                return {}
            nodes = list(_node_blocks(read_text(file, stream)))
    except (OSError, ValueError, ReadError):
        return {}
    lines: dict[tuple[str | None, str], int] = {}
    for node in nodes:
        enclosing = _enclosing(node)
        if "any_list" in enclosing:  # a graph packed into a collection
            continue
        if tags is None or "meta_graphs" not in enclosing or enclosing["meta_graphs"].tags == set(tags):
            function = enclosing["function"].name if "function" in enclosing else None
            lines.setdefault((function, node.name), node.line)
    return lines


def _enclosing(block: _Block) -> dict[str, _Block]:
    found = {}
    while block.parent:
        block = block.parent
        found[block.kind] = block
    return found


def _node_blocks(text: str) -> Iterator[_Block]:
    block, key, line = _Block("", 1), "", 1
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
        elif token in "{<":
            block = _Block(key, line, block)
            if key in ("node", "node_def"):
                yield block
        elif token in "}>":
            # The key stays, for the list form `node: [{...}, {...}]`.
            key, block = block.kind, block.parent or block
        elif token[0] in "\"'":
            if key in ("name", "tags"):
                _record(block, key, text_encoding.CUnescape(token[1:-1]).decode())
        elif token[0] != "#":
            key = token


def _record(block: _Block, key: str, value: str) -> None:
    if block.parent and block.kind == "meta_info_def":
        block.parent.tags.add(value)
    elif key == "name":
        named = block.parent if block.parent and block.kind == "signature" else block
        named.name += value  # adjacent strings are one value
