"""Write docs/rules.md from the rules in the source."""

from pathlib import Path

from graphopt.linting.catalog import GROUPS, RULES
from graphopt.report.findings.rules import rules_in, wrap

_PAGE_WIDTH = 110
_INTRODUCTION = """\
# Rules

<!-- `make rules-page` writes this page from the Rule constants in the source. -->

Look up a finding here by its code, or print its entry with `graphopt explain E003`. `graphopt lint` runs
every rule but the opt-in ones. `graphopt check-deadness` runs the D rules and E001 to E011. [CI](ci.md)
shows how to select and ignore them.

An error stops a graph from loading or running. It is lowered to a warning in two cases, because TensorFlow
would never meet it:

- It is in a function that nothing calls.
- It would fail only when the node runs, and the outputs do not need that node."""


def render_rules_page() -> str:
    """docs/rules.md."""
    rows = [
        f"| [{code}](#{code.lower()}-{rule.name}) | {rule.name} | {rule.severity} | {rule.summary} |"
        for code, rule in RULES.items()
    ]
    blocks = [_INTRODUCTION, "\n".join(["| Code | Name | Severity | Finding |", "|---|---|---|---|", *rows])]
    for letter, title in GROUPS.items():
        blocks.append(f"## {title}")
        for rule in rules_in(letter):
            text = wrap(f"{rule.summary} {rule.explanation}", _PAGE_WIDTH)
            blocks += [f"### {rule.code} {rule.name}", text]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    page = Path(__file__).parent.parent / "docs" / "rules.md"
    page.write_text(render_rules_page(), encoding="utf-8", newline="\n")
