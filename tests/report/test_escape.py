import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphopt.report.escape import markdown_code, markdown_text, printable, shorten
from graphopt.report.wording import count, size, trend
from tests.support.hostile import HOSTILE, SURROGATE
from tests.support.reports import assert_inert_text, visible_markdown

SYNTAX = st.text("\\`*_[]()<>&|~$#@!-+=.:/1a \n\x1b\u202e\udc80", min_size=1, max_size=12)


def check_round_trip(text):
    shown = printable(text)
    assert_inert_text(shown)
    shown.encode()
    for template in ("{}", "- {}", "## {}", "| {} |\n| --- |"):
        if shown.strip():
            assert visible_markdown(template.format(markdown_text(text))) == shown.strip()
            assert (
                visible_markdown(template.format(markdown_code(text))).strip()
                == shown.replace("|", "\\x7c").strip()
            )


@pytest.mark.parametrize("text", [*HOSTILE, SURROGATE], ids=ascii)
def test_hostile_text_stays_text(text):
    check_round_trip(text)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(SYNTAX)
def test_any_mix_of_syntax_stays_text(text):
    check_round_trip(text)


@pytest.mark.parametrize("text", ["conv_1/BiasAdd:0", "naïve_名前", "std::vector", "C:\\models\\a.pb"])
def test_ordinary_text_is_untouched(text):
    assert printable(text) == text


def test_github_makes_no_link_mention_or_emoji():
    escaped = markdown_text("www.example.com http://example.com @someone :tada: $x$")
    assert escaped == r"www\.example.com http\://example.com @&#8203;someone \:tada: \$x\$"


def test_shortening_keeps_both_ends():
    assert shorten("model/block_1/conv/kernel", 18) == "model...onv/kernel"
    assert shorten("kernel", 6) == "kernel"


def test_numbers():
    assert [count(1, "node"), count(1200, "node")] == ["1 node", "1,200 nodes"]
    assert [size(1023), size(1024), size(14 * 2**20)] == ["1023 B", "1.0 KiB", "14.0 MiB"]
    pairs = [(5, 5), (0, 3), (100, 48), (1000, 1003), (200_000, 1), (3, 0), (10**6, 10**6 - 1)]
    expected = ["unchanged", "+3", "-52%", "+0.3%", "-99.9%", "-100%", "under 0.1% less"]
    assert [trend(*pair) for pair in pairs] == expected
