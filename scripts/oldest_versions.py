"""Print pip constraints that hold each dependency to the oldest release that pyproject.toml admits."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    if not re.fullmatch(r"[\w.-]+>=[\d.]+", requirement):
        raise SystemExit(f"{requirement!r} should have a lower bound and nothing else")
    print(requirement.replace(">=", "=="))
