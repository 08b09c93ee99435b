"""Markdown tables of figures and their targets."""

MISSED = "**missed**"


def judged(text, is_met):
    """A cell that says so if its target is missed."""
    return text if is_met else f"{text} {MISSED}"


def print_table(title, header, rows):
    """Print a table, each row as soon as it is there. Returns how many cells miss their target."""
    print(f"{title}\n\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    missed = 0
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
        missed += sum(MISSED in cell for cell in row)
    print()
    return missed


def conclude(missed):
    """Print the verdict, and return the exit code."""
    print(f"Figures that miss their target: {missed}." if missed else "Every target is met.")
    return int(missed > 0)
