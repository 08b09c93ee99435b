"""Imports point one way, and the product does without TensorFlow."""

import ast

import networkx as nx

from tests.support.paths import ROOT

LAYERS = [
    "errors", "progress", "schema", "ir", "ops", "analysis", "files", "diffing", "rewrite", "passes",
    "targets", "pipeline", "runtime", "verification", "linting", "report", "cli",
]  # fmt: skip
PACKAGE = ROOT / "graphopt"


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_no_layer_imports_a_later_one():
    against = [
        (str(path.relative_to(PACKAGE)), ".".join(name))
        for index, layer in enumerate(LAYERS)
        for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
        for name in imports(path)
        if name[0] == "graphopt" and name[1:] and name[1] not in LAYERS[: index + 1]
    ]
    assert against == []


def run_time_imports(tree):
    """The dotted names that are imported, also inside functions, but not only for type checking."""
    pending = [tree]
    for node in pending:
        is_for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
        pending += node.orelse if is_for_types else ast.iter_child_nodes(node)
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_modules_import_each_other_in_a_circle():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    uses = nx.DiGraph(
        (module, name if name in paths else name.rpartition(".")[0])
        for module, path in paths.items()
        for name in run_time_imports(ast.parse(path.read_text()))
    )
    assert [sorted(knot) for knot in nx.strongly_connected_components(uses) if len(knot) > 1] == []


def test_only_the_optional_engine_imports_tensorflow():
    users = {path.name for path in PACKAGE.rglob("*.py") for name in imports(path) if name[0] == "tensorflow"}
    assert users == {"tensorflow_engine.py"}
