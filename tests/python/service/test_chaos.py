"""A short chaos run, and proof that its audit sees each kind of breach. `make chaos` runs more."""

import pytest

import chaos
from chaos_audit import audit


@pytest.mark.timeout(120)
def test_a_short_run_breaks_no_promise():
    breaches, events, _ = chaos.run(num_faults=50, seed=1)
    assert breaches == []
    assert events["taken"] > 50
    assert events["durable taken"] > 20


def lines(*events):
    """Each event is its name and a number, and happens a second after the one before."""
    facts = {"size": 8, "may_arrive": False, "why": "NoSpace"}
    return [facts | {"event": name, "number": n, "at": at} for at, (name, n) in enumerate(events)]


@pytest.mark.parametrize(
    ("read", "kills", "breach"),
    [
        ([1, 2], [], None),
        ([2], [(1, 2)], None),
        ([2], [], "missing"),
        ([2], [(50, 51)], "missing"),
        ([1, 2, 2], [], "doubled"),
        ([2, 1], [], "came after"),
        ([1, 2, 3], [], "after NoSpace"),
        ([1, 2, 4], [], "not so sent"),
    ],
)
def test_the_audit(read, kills, breach):
    sent = [("sending", 1), ("delivered", 1), ("sending", 2), ("delivered", 2)]
    sent += [("sending", 3), ("failed", 3)]
    journal = lines(*sent, *((event, n) for n in read for event in ("received", "taken")))
    breaches = audit(journal[: len(sent)], journal[len(sent) :], kills, may_lose=False)
    assert [breach in text for text in breaches] == ([True] if breach else [])
