"""Keep what each benchmark prints, and copy it into docs/benchmarks.md.

    python -m benchmarks.record run PART MODULE [ARGUMENT ...]    run one, and keep its output under build/
    python -m benchmarks.record docs                              rewrite the parts that have been run

In the page, a part lies between the lines `<!-- PART -->` and `<!-- /PART -->`.
"""

import os
import platform
import re
import subprocess
import sys
from importlib.metadata import packages_distributions, version
from pathlib import Path

ROOT = Path(__file__).parent.parent
RESULTS, PAGE = ROOT / "build" / "bench", ROOT / "docs" / "benchmarks.md"


def run(part, module, *arguments):
    """Show the module's output as it comes, and return its exit code."""
    RESULTS.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-u", "-m", module, *arguments]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process,
        (RESULTS / f"{part}.md").open("w") as kept,
    ):
        for line in process.stdout:
            print(line, end="", flush=True)
            kept.write(line)
    return process.returncode


def machine():
    """The hardware and the releases that the figures depend on."""
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    packages = [*packages_distributions().get("tensorflow", [])[:1], "numpy", "protobuf", "networkx"]
    releases = ", ".join(f"{name} {version(name)}" for name in packages)
    return (
        f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB, "
        f"{platform.system()}. Python {platform.python_version()}, {releases}."
    )


def with_parts(page, parts):
    """The page with the text of these parts replaced."""
    for part, text in parts.items():
        before, start, rest = page.partition(f"<!-- {part} -->\n")
        _, end, after = rest.partition(f"<!-- /{part} -->")
        if not end:
            sys.exit(f"{PAGE} has no markers for '{part}'.")
        page = f"{before}{start}{text.strip()}\n{end}{after}"
    return page


def docs():
    """Copy every kept result into the page."""
    parts = {path.stem: path.read_text() for path in sorted(RESULTS.glob("*.md"))}
    if not parts:
        sys.exit("There are no results. Run `make bench` first.")
    PAGE.write_text(with_parts(PAGE.read_text(), parts | {"machine": machine()}))
    print(f"Recorded {', '.join(parts)} in {PAGE.relative_to(ROOT)}.")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["run", part, module, *arguments]:
            sys.exit(run(part, module, *arguments))
        case ["docs"]:
            docs()
        case _:
            sys.exit(__doc__)
