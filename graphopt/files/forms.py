"""The forms that a graph file can take, and which one a file name asks for."""

import os
import re
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from graphopt.files.errors import WriteError
from graphopt.files.stamps import Stamps
from graphopt.schema import pb

Root = pb.GraphDef | pb.MetaGraphDef | pb.SavedModel

MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")  # in the order that TensorFlow looks for them

_BINARY_SUFFIXES = (".pb", ".binpb", ".bytes", ".graphdef")
_TEXT_SUFFIXES = (".pbtxt", ".pbtext", ".prototxt", ".textproto", ".txtpb", ".txt")
# The names that suggest a graph. A plain .txt does not.
GRAPH_SUFFIXES = (
    *_BINARY_SUFFIXES, *(suffix for suffix in _TEXT_SUFFIXES if suffix != ".txt"),
    ".meta", ".pb.txt", ".pbtxt.txt", ".meta.txt",
)  # fmt: skip


class Form(Enum):
    """A file's outermost message and its encoding. Prints as, say, "text GraphDef"."""

    GRAPH = (pb.GraphDef, False)
    GRAPH_TEXT = (pb.GraphDef, True)
    META_GRAPH = (pb.MetaGraphDef, False)
    META_GRAPH_TEXT = (pb.MetaGraphDef, True)
    SAVED_MODEL = (pb.SavedModel, False)
    SAVED_MODEL_TEXT = (pb.SavedModel, True)

    def __init__(self, root: type[Root], is_text: bool) -> None:
        self.root = root
        self.is_text = is_text

    def __str__(self) -> str:
        return f"{'text' if self.is_text else 'binary'} {self.root.__name__}"


class Origin(NamedTuple):
    """The file that a graph was read from: for a SavedModel, the one inside the folder."""

    path: Path
    form: Form
    stamps: Stamps | None = None
    """How the model's files looked then, if they have to stay so for as long as the graph is in use."""


def form_of(path: str | os.PathLike[str]) -> Form:
    """The form that the name of a file to be written asks for. Raises WriteError if it names none."""
    name = Path(path).name
    stem, suffix = os.path.splitext(name.lower())
    if os.fspath(path).endswith(("/", os.sep)) or os.path.isdir(path):
        return Form.SAVED_MODEL
    if name in MODEL_FILES:
        return Form.SAVED_MODEL_TEXT if suffix in _TEXT_SUFFIXES else Form.SAVED_MODEL
    if suffix == ".meta":
        return Form.META_GRAPH
    if suffix in _TEXT_SUFFIXES:
        return Form.META_GRAPH_TEXT if stem.endswith(".meta") else Form.GRAPH_TEXT
    if suffix in _BINARY_SUFFIXES or (os.path.exists(path) and not os.path.isfile(path)):  # or a device
        return Form.GRAPH
    if not re.match(r"\.[a-z]", suffix) and not os.path.exists(path):  # "export/1" or "model-1.2"
        return Form.SAVED_MODEL
    raise WriteError(
        path,
        "the name does not say what to write; end it in .pb or .pbtxt for a GraphDef, "
        "in .meta for a MetaGraph, or name a folder (with a final /) for a SavedModel",
    )


def model_file(folder: Path) -> Path | None:
    """The file that TensorFlow would load from a SavedModel folder."""
    return next((folder / name for name in MODEL_FILES if os.path.isfile(folder / name)), None)
