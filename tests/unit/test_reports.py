import io

import pytest
from rich.console import Console

from proxy.offline.evaluate.statistics import choose, interval, paired_p_value
from proxy.report import html, terminal
from proxy.report.document import Run, Section, Table

HOSTILE = '<script>alert("x")</script> [bold red]a[/] \x1b[2J\x9b\u202e'
DOCUMENT = Section(
    HOSTILE,
    [HOSTILE, Table([HOSTILE], [[[Run(HOSTILE, "likely", HOSTILE)]]]), Section(HOSTILE, [HOSTILE])],
    "drift",
)


def test_text_stays_text_in_a_page():
    page = html.page(DOCUMENT)
    assert "&lt;script&gt;" in page
    assert 'data-verdict="drift"' in page
    assert not any(mark in page for mark in ("<script", '"x"', "\u202e", "//"))


def test_text_stays_text_in_a_terminal():
    console = Console(file=io.StringIO(), width=200)
    console.print(terminal.draw(DOCUMENT))
    assert console.file.getvalue().count(r"[bold red]a[/] \x1b[2J\x9b\u202e") == 6


def test_the_interval_and_the_paired_test_give_their_textbook_values():
    assert interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert paired_p_value(1, 9) == paired_p_value(9, 1) == 22 / 1024
    assert paired_p_value(0, 0) == paired_p_value(5000, 5000) == 1


def test_normalizing_keeps_a_short_ending_from_winning_by_its_shortness():
    endings, likelihoods = [" no", " a much longer one"], [-4, -9]
    assert [choose(likelihoods, endings, normalized=each) for each in (False, True)] == [0, 1]
