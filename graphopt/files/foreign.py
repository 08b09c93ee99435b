"""Name the files that get mistaken for graphs."""

import re
from pathlib import Path

from graphopt.files.errors import NotAGraphError, ReadError

# What a graph turns into on its way to the user. A check must not pass over these.
_SPOILED = {
    rb"(\xef\xbb\xbf)?\s*\Z": "is empty",
    rb"(\xef\xbb\xbf)?version https://git-lfs": (
        "is a Git LFS pointer, not the graph itself; fetch that with `git lfs pull`"
    ),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)": (
        "is an HTML page, not a graph; download the raw file, not the page that shows it"
    ),
    rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|([\t-~]\0){8}|(\0[\t-~]){8}": (
        "is UTF-16 or UTF-32 text, as PowerShell's `>` writes; save it as UTF-8"
    ),
    rb"\0{16}": "starts with zero bytes, as an unfinished download does; fetch it again",
}

_EXPORT = "export the model as a SavedModel or a frozen GraphDef"
_OTHER_FORMATS = {
    rb"....TFL3": "is a TFLite model; pass the TensorFlow graph that it was converted from",
    rb"\x89HDF\r\n": f"is an HDF5 file, as Keras saves; {_EXPORT}",
    rb"PK\x03\x04": f"is a zip archive, as .keras and PyTorch files are; unpack it, or {_EXPORT}",
    rb"\x1f\x8b|BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd": "is compressed; unpack it first",
    rb".{257}ustar": "is a tar archive; unpack it first",
    rb"\x80[\x02-\x05]": f"is a Python pickle; {_EXPORT}",
    rb"\x93NUMPY": "is a NumPy array",
    rb".{12}\x09.{8}\x1a.brain\.Event": "is a TensorBoard event log",
    rb"(\xef\xbb\xbf)?\s*(\{\s*\"|\[\s*\{)": f"is JSON, as Keras and TensorFlow.js save; {_EXPORT}",
    rb"(\xef\xbb\xbf)?\s*<\?xml": "is XML",
    rb"model_checkpoint_path:": "is a list of checkpoints; pass a checkpoint's .meta file",
    # An IR version, then a producer, a domain, a model version, a doc string or the graph.
    rb"\x08[\x02-\x20][\x12\x1a\x22\x28\x32\x3a\x42]|\x08\x01\x12.[a-zA-Z]{4}": (
        "is an ONNX model, not a TensorFlow graph; pass the graph that it was converted from"
    ),
    # 64-bit hashes in any order, perhaps after a version or a UUID.
    rb"(\x32\x02\x08.|\x3a.[-\w]+?)*([\x08\x10\x18\x20\x28][\x80-\xff]{5,9}[\x01-\x7f]){2}": (
        "is a SavedModel's fingerprint.pb, which holds no graph; pass the SavedModel's folder"
    ),
    rb"\n.{1,4}\x04root": "is a SavedModel's keras_metadata.pb; pass the SavedModel's folder",
}


def identify(path: Path, head: bytes) -> ReadError | None:
    """The error that says what a file is, if its first bytes or its name give it away."""
    for error, table in ((ReadError, _SPOILED), (NotAGraphError, _OTHER_FORMATS)):
        for pattern, cause in table.items():
            if re.match(pattern, head, re.DOTALL):
                return error(path, cause)
    if re.search(r"\.(index|data-\d+-of-\d+)$", path.name):
        return NotAGraphError(path, "is part of a checkpoint; pass the .meta file or the SavedModel's folder")
    return None
