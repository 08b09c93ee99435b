"""Strings that mean something to a terminal, a log, Markdown, DOT or SVG."""

HOSTILE = [
    "[bold red]markup[/] [/unopened]",
    "\x1b[2J\x1b]0;title\x07\x9b31m",
    "two\nlines\r\u2028\x00",
    "\u202eevil\u2066\u200b",
    "::error::forged ##[group]",
    "a|b\\|c `code` ``",
    "**bold** _it_ ~~x~~ $x$ :tada:",
    "![i](x.png) <img src=x> &lt;",
    "www.example.com @someone #1",
    "# heading",
    "- item",
    "1. item",
    '"]; n0 -> n1 [label="',
    "\\N \\G \\l \\n end\\",
    "</text><script>1</script>]]>",
    "naïve_名前",
]
SURROGATE = "bytes\udcff\udc80"
"""What undecodable bytes become in a string attr or a path. Protobuf keeps them out of names."""
