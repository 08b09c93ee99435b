"""Small text graphs, faults and all, and the command line to check them with."""

import json

from click.testing import CliRunner

from graphopt.cli.main import cli

FLOAT, INT, BOOL, STRING = "DT_FLOAT", "DT_INT32", "DT_BOOL", "DT_STRING"


def quoted(text):
    return (
        '"'
        + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in text.encode())
        + '"'
    )


def node(name, op, *inputs, device="", **attrs):
    """One line of a text GraphDef. An attr is a DataType's name or the text of an AttrValue."""
    fields = [f"name: {quoted(name)}", f"op: {quoted(op)}", *(f"input: {quoted(each)}" for each in inputs)]
    fields += [f"device: {quoted(device)}"] if device else []
    for key, value in attrs.items():
        fields.append(f'attr {{ key: "{key}" value {{ {"type: " * value.startswith("DT_")}{value} }} }}')
    return f"node {{ {' '.join(fields)} }}\n"


def shape(*dims):
    return "{ " + " ".join(f"dim {{ size: {size} }}" for size in dims) + " }"


def placeholder(name, dtype=FLOAT, dims=None, **attrs):
    return node(
        name,
        "Placeholder",
        dtype=dtype,
        **attrs,
        **({} if dims is None else {"shape": f"shape {shape(*dims)}"}),
    )


def const(name, *inputs, dtype=FLOAT, dims=(), values="", held=None, **attrs):
    tensor = f"tensor {{ dtype: {held or dtype} tensor_shape {shape(*dims)} {values} }}"
    return node(name, "Const", *inputs, dtype=dtype, value=tensor, **attrs)


def call(name, callee):
    """A call of a function without arguments that returns a float."""
    return node(
        name,
        "PartitionedCall",
        Tin="list {}",
        Tout=f"list {{ type: {FLOAT} }}",
        f=f'func {{ name: "{callee}" }}',
    )


def library(name, body, result):
    signature = f'signature {{ name: "{name}" output_arg {{ name: "r" type: {FLOAT} }} }}'
    body = body.replace("node {", "node_def {")
    return f'library {{ function {{ {signature}\n{body} ret {{ key: "r" value: "{result}" }} }} }}\n'


def saved_model(graph, *, tags=("serve",), inputs=(), outputs=(), more=""):
    """The text of a MetaGraph in a SavedModel. Several may follow each other."""
    entries = [
        f'{kind} {{ key: "{name}" value {{ name: "{name}:0" }} }}'
        for kind, names in (("inputs", inputs), ("outputs", outputs))
        for name in names
    ]
    signature = (
        f'signature_def {{ key: "serving_default" value {{ {" ".join(entries)} }} }}' if entries else ""
    )
    info = " ".join(f'tags: "{tag}"' for tag in tags)
    return f"meta_graphs {{ meta_info_def {{ {info} }} graph_def {{\n{graph}}} {signature} {more} }}\n"


def run(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def report(*arguments, command="lint"):
    """The `files` of the JSON report."""
    return json.loads(run(command, *arguments, "--format", "json").stdout)["files"]


def findings(folder, text, *options, command="lint"):
    """The diagnostics for one graph."""
    path = folder / "graph.pbtxt"
    path.write_text(text, encoding="utf-8")
    [file] = report(path, *options, command=command)
    assert "error" not in file, file["error"]
    return file["diagnostics"]


def codes(diagnostics, severity=None):
    return [each["code"] for each in diagnostics if severity in (None, each["severity"])]
