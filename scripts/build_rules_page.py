"""Write docs/rules.md from the rules in the source."""

from pathlib import Path

from graphopt.report.findings.rules import render_rules_page

if __name__ == "__main__":
    page = Path(__file__).parent.parent / "docs" / "rules.md"
    page.write_text(render_rules_page(), encoding="utf-8", newline="\n")
