"""Compare output with a reviewed file. GRAPHOPT_UPDATE_GOLDEN=1 rewrites the file instead."""

import os


def assert_golden(path, text):
    if os.environ.get("GRAPHOPT_UPDATE_GOLDEN"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="\n")
    assert text == path.read_text(encoding="utf-8"), f"{path} differs; GRAPHOPT_UPDATE_GOLDEN=1 rewrites it"
