"""The graphs in tests/data/cases, and the corpus's runnable files, with what is expected of them."""

import json
import os
from pathlib import Path

from tests.support.paths import ROOT

CASE_FOLDER = ROOT / "tests" / "data" / "cases"
CASES = json.loads((CASE_FOLDER / "CASES.json").read_text())

_CORPUS = os.environ.get("GRAPHOPT_CORPUS")
RUNS = json.loads((Path(_CORPUS) / "RUN.json").read_text()) if _CORPUS else {}
"""Feeds and fetches by file name; empty without the corpus."""


def options_for(spec):
    """The keyword arguments of a rewrite that a CASES.json or RUN.json entry stands for."""
    return {"outputs": spec["fetches"], "inputs": list(spec.get("feeds", {})), "pins": spec.get("set")}
