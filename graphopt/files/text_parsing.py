"""Parse protobuf's text format, with errors that give the line."""

import io
import re
from pathlib import Path
from typing import BinaryIO

from google.protobuf import text_format
from google.protobuf.message import DecodeError, EncodeError

from graphopt.files.errors import NotAGraphError, ReadError
from graphopt.files.forms import Form, Root
from graphopt.ir import wire
from graphopt.ir.serializing import serialize
from graphopt.progress import counted
from graphopt.schema import pb

# GraphDef, MetaGraphDef and SavedModel share no field name, so the first field tells which this is.
_FORM_OF_FIELD = {field.name: form for form in Form if form.is_text for field in form.root.DESCRIPTOR.fields}
_ROOT_FIELD = re.compile(rf"^[ \t]*({'|'.join(_FORM_OF_FIELD)})\s*[:{{<]", re.MULTILINE)
_GRAPH_FIELD = re.compile(r"\b(op\s*:\s*[\"']|meta_info_def\b|graph_def\b)")
_LONGEST_CAUSE = 160

STRING_OR_COMMENT = r"""#[^\n]*|"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
_LONG_LINE = 1 << 16
_RUN_OF_ESCAPES = re.compile(r"(?:[^\\]*+\\.?){1,4096}+[^\\]*+|[^\\]++")


def read_text(path: Path, file: BinaryIO) -> str:
    """A file's text, without a byte order mark and with any line ending as a newline."""
    try:
        with io.TextIOWrapper(file, encoding="utf-8-sig") as reader:
            return reader.read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"line {line} is not UTF-8; save a text graph as UTF-8"
        if _GRAPH_FIELD.search(error.object.decode("latin-1")):
            raise ReadError(path, cause) from error
        raise NotAGraphError(path, f"is not a TensorFlow graph: {cause}") from error


def parse_text(path: Path, file: BinaryIO) -> tuple[Root, Form]:
    """The message in a text file and its form."""
    text = read_text(path, file)
    first = _ROOT_FIELD.search(text)
    form = _FORM_OF_FIELD[first[1]] if first else Form.GRAPH_TEXT
    message = form.root()
    try:
        lines, pool = (
            map(_split_long_strings, counted(text.split("\n"), "lines")),
            message.DESCRIPTOR.file.pool,
        )
        text_format.ParseLines(lines, message, descriptor_pool=pool)  # type: ignore[attr-defined]
        if "[type.googleapis.com/" in text:
            _repack_payloads(message)
        # Text has no limit on depth, but whatever reads the binary form has.
        message = form.root.FromString(message.SerializeToString())
    except text_format.ParseError as error:
        cause = _describe(error, text)
        if _GRAPH_FIELD.search(text) or (first and "has no field named" not in cause):
            raise ReadError(path, cause) from error
        raise NotAGraphError(path, f"is not a TensorFlow graph: {cause}") from error
    except (RecursionError, DecodeError, EncodeError) as error:
        raise ReadError(path, f"nests messages more than {wire.MAX_DEPTH} deep, protobuf's limit") from error
    except (ValueError, OverflowError) as error:  # the parser lets a few bad values through to the message
        raise ReadError(path, f"holds a value that does not fit its field: {error}") from error
    if not first and not message.ListFields():
        raise ReadError(path, "is empty but for comments")
    return message, form


def _split_long_strings(line: str) -> str:
    """Spell a weight as adjacent strings: the parser takes some 300 bytes per escape in a single one."""

    def split(match: re.Match[str]) -> str:
        quote = match[0][0]
        return f"{quote} {quote}".join(_RUN_OF_ESCAPES.findall(match[0]))

    return line if len(line) < _LONG_LINE else re.sub(STRING_OR_COMMENT, split, line)


def _describe(error: text_format.ParseError, text: str) -> str:
    # The parser repeats the position and quotes the whole line, which can be megabytes long.
    cause = re.sub(r"^(\d+(:\d+)? : )+('.*': )?", "", str(error), flags=re.DOTALL)
    cause = cause.replace("tensorflow.", "")
    if len(cause) > _LONGEST_CAUSE:
        cause = cause[:_LONGEST_CAUSE] + "..."
    line = error.GetLine()
    if line and line > text.rstrip().count("\n") and text.count("{") > text.count("}"):
        cause += " (the file ends with a { still open: is it truncated?)"
    return f"syntax error on line {line}: {cause}" if line else f"syntax error: {cause}"


def _repack_payloads(message: Root) -> None:
    """Serialize each Any again, since the text parser writes the maps inside it in no fixed order."""
    if isinstance(message, pb.GraphDef):
        return
    payloads = {kind.DESCRIPTOR.full_name: kind for kind in (pb.GraphDef, pb.Signatures)}
    for meta_graph in message.meta_graphs if isinstance(message, pb.SavedModel) else [message]:
        for collection in meta_graph.collection_def.values():
            for packed in collection.any_list.value:
                if kind := payloads.get(packed.type_url.rpartition("/")[2]):
                    packed.value = serialize(kind.FromString(packed.value))
