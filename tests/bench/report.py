"""What the Python benchmarks share. Lines look as bench.h describes them."""

import statistics
import sys
import time


def wanted(name):
    """Each argument of the script is a word, and a case is wanted if its name holds any."""
    return len(sys.argv) == 1 or any(word in name for word in sys.argv[1:])


def require(holds, what):
    if not holds:
        sys.exit(f"{what}: wrong result")


def seconds(task):
    """The time of one call, and what it gave, which is thus freed outside that time."""
    start = time.perf_counter()
    result = task()
    return time.perf_counter() - start, result


def compare(tasks, rounds, check=None):
    """The median time of each task. They take turns, after one round that warms them up.

    `check` sees each result, and is not timed.
    """
    samples = [[] for _ in tasks]
    for _ in range(rounds + 1):
        for task, times in zip(tasks, samples, strict=True):
            elapsed, result = seconds(task)
            times.append(elapsed)
            if check and not check(result):
                sys.exit(f"{task.__name__}: wrong result")
            del result
    return [statistics.median(times[1:]) for times in samples]


def quantile(samples, fraction):
    return sorted(samples)[min(int(fraction * len(samples)), len(samples) - 1)]


def _line(name, figure, baseline, baseline_figure, unit, ratio, at_least=None, at_most=None):
    line = f"{name:<56} {figure:9.2f} {unit:<5} {baseline:<20} {baseline_figure:9.2f} {unit:<5}"
    line += f" ratio {ratio:6.2f}"
    if at_least:
        line += f"  target >= {at_least:.2f}  {'met' if ratio >= at_least else 'MISSED'}"
    if at_most:
        line += f"  target <= {at_most:.2f}  {'met' if ratio <= at_most else 'MISSED'}"
    return line


def report(name, figure, baseline, baseline_figure, unit, **target):
    ratio = figure / baseline_figure
    print(_line(name, figure, baseline, baseline_figure, unit, ratio, **target), flush=True)


def _scatter(figures):
    """The range of the middle half, as a share of the median."""
    low, median, high = statistics.quantiles(figures, method="inclusive")
    return f"{(high - low) / median:.0%}"


def report_runs(name, figures, baseline, baseline_figures, unit, **target):
    """For runs that took turns: the median of their ratios, its range, and each side's scatter."""
    ratios = [ours / theirs for ours, theirs in zip(figures, baseline_figures, strict=True)]
    ours, theirs, ratio = map(statistics.median, (figures, baseline_figures, ratios))
    print(
        _line(name, ours, baseline, theirs, unit, ratio, **target),
        f" range {min(ratios):.2f} to {max(ratios):.2f}",
        f" scatter {_scatter(figures)}, {_scatter(baseline_figures)}",
        flush=True,
    )
