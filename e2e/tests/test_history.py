"""The checker must catch each fault that the failover tests rule out."""

import pytest

from harness.history import History, longest_gap


def history():
    """Five writes, of which number 2 has an unknown outcome."""
    return History(sent=5, acknowledged={0: 10.0, 1: 10.1, 3: 12.1, 4: 12.6})


@pytest.mark.parametrize("read", [[0, 1, 2, 3, 4], [0, 1, 3, 4], [0, 1, 3, 4, 2]])
def test_an_unacknowledged_write_may_be_there_missing_or_late(read):
    assert history().violations(read) == []


@pytest.mark.parametrize(
    ("read", "violation"),
    [
        ([0, 1, 2, 3], "1 lost: [4]"),
        ([], "4 lost: [0, 1, 3, 4]"),
        ([0, 1, 1, 3, 4], "1 duplicated: [1]"),
        ([0, 1, 2, 3, 2, 4], "1 duplicated: [2]"),
        ([0, 3, 2, 1, 4], "1 out of order: [1]"),
        ([0, 1, 3, 4, 5], "1 never sent: [5]"),
    ],
)
def test_loss_duplicates_and_reordering_are_caught(read, violation):
    assert history().violations(read) == [violation]


def test_the_gap_is_the_longest_pause_that_ended_after_the_fault():
    assert longest_gap([history()], since=11) == pytest.approx(2)
    assert longest_gap([history()], since=12.2) == pytest.approx(0.5)
