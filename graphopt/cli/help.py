"""Long `--help` pages, with their options grouped by purpose."""

import click

_GROUPS = {
    "Inputs and outputs": "--outputs --inputs --signature --set --input-shape --tags",
    "Where the model is going": "--target --layout --freeze --checkpoint --use-averages",
    "Edits": "--batch-size --rename --weights --strip-debug --clear-devices --strip-default-attrs",
    "What to leave, and how much to fold": "--keep --skip-op --passes --skip-pass --list-passes --names "
    "--max-growth --max-constant-bytes --fold-quantized",
    "Checking the result": "--verify --feeds --seed --max-iterations --rtol --atol --engine",
}
_REST = "Writing and reporting"


class GroupedCommand(click.Command):
    """A command whose help has a heading for each group. An option in none is listed last."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        records = {option.opts[-1]: record for option in options if (record := option.get_help_record(ctx))}
        for title, names in (*_GROUPS.items(), (_REST, " ".join(records))):
            if rows := [records.pop(name) for name in names.split() if name in records]:
                with formatter.section(title):
                    formatter.write_dl(rows)
