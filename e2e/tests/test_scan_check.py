"""The check of scans finds each fault that is planted in one."""

import pytest

from harness.scaling import DOCUMENTS, scan_faults


def scan():
    return [{"_id": number, "watched": True, "u0": 1} for number in range(DOCUMENTS)]


@pytest.mark.parametrize(
    ("plant", "fault"),
    [
        (lambda found: found.pop(7), "1 missed: [7]"),
        (lambda found: found.insert(7, found[7]), "1 repeated: [7]"),
        (lambda found: found.insert(7, found.pop(8)), "2 out of order: [8, 7]"),
        (lambda found: found[7].pop("u0"), "1 lack an update: [7]"),
        (lambda found: found[7].update(u1=2), "1 updated twice: [7]"),
    ],
)
def test_a_planted_fault(plant, fault):
    found = scan()
    assert scan_faults(found, ["u0"], is_sorted=True) == []
    plant(found)
    assert scan_faults(found, ["u0"], is_sorted=True) == [fault]
