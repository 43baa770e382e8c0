"""Checks the journals of a chaos run against what Barge promises."""

from collections import defaultdict

LIFE = 100_000  # the numbers that one life of a producer may use


def _by_event(lines):
    events = defaultdict(list)
    for line in lines:
        events[line["event"]].append(line)
    return events


def _wrong(sent, read):
    sizes = {line["number"]: line["size"] for line in sent["sending"]}
    refused = {line["number"]: line["why"] for line in sent["failed"] if not line["may_arrive"]}
    for line in read["received"]:
        if sizes.get(line["number"]) != line["size"]:
            yield f"table {line['number']} arrived with {line['size']} bytes, and was not so sent"
        if line["number"] in refused:
            yield f"table {line['number']} arrived, after {refused[line['number']]}"


def _doubled(lines):
    """A table may come again only if it was not acknowledged."""
    taken = set()
    for line in lines:
        if line["event"] == "received" and line["number"] in taken:
            yield f"table {line['number']} was doubled"
        elif line["event"] == "taken":
            taken.add(line["number"])


def _out_of_order(sent, read):
    """Order is promised within one life of a producer, and a retried table goes to the back."""
    retried = {line["number"] for line in sent["retried"]}
    # So does the order of a table that its producer had given up on, on an earlier connection.
    retried |= {line["number"] for line in sent["failed"] if "may or may not" in line["why"]}
    latest = defaultdict(int)
    for number in dict.fromkeys(line["number"] for line in read["received"]):
        life = number // LIFE
        if number in retried:
            continue
        if number < latest[life]:
            yield f"table {number} came after {latest[life]}"
        latest[life] = max(number, latest[life])


def _missing(sent, read, kills):
    """A delivered table is read, or reported lost, or was on its daemon when that was killed."""
    began = {line["number"]: line["at"] for line in sent["sending"]}
    seen = {line["number"] for line in read["received"]}
    missing = []
    for line in sent["delivered"]:
        number = line["number"]
        if number in seen:
            continue
        # A kill after the reader had gone past the table's place is no excuse.
        later = (
            each["at"] for each in read["received"] if began.get(each["number"], 0) > line["at"]
        )
        passed_at = next(later, float("inf"))
        if not any(began[number] < ended and start < passed_at for start, ended in kills):
            missing.append(number)
    if len(missing) > len(read["lost"]):
        yield f"tables {missing} are missing, and only {len(read['lost'])} were reported lost"


def audit(produced, consumed, kills, may_lose, durable=False):
    """Every breach in one stream. `kills` has the time span of each kill of its receiver that
    excuses a loss, and `may_lose` says whether that one's disk was harmed."""
    sent, read = _by_event(produced), _by_event(consumed)
    breaches = [*_wrong(sent, read), *_doubled(consumed), *_out_of_order(sent, read)]
    if read["lost"] and not may_lose:
        breaches.append(f"a table was lost for no reason: {read['lost'][0]['why']}")
    if durable:
        doubted = (line for line in sent["failed"] if "outcome is unknown" in line["why"])
        breaches += [f"a crash left table {line['number']} in doubt" for line in doubted]
    return breaches + list(_missing(sent, read, kills))
