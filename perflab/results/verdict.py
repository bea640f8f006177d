"""The sentences that open a result, computed from its rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import isfinite, isnan
from operator import attrgetter
from statistics import geometric_mean, median

from perflab.bench.row import FAILED, Row
from perflab.checks.outcome import ONLY_HERE, error_text
from perflab.checks.tolerance import BrokenReference
from perflab.results.caveats import doubts, notes
from perflab.results.plausibility import limit_fraction
from perflab.results.ratios import NO_CLAIM, Speedup, baseline_among, net_seconds, speedup
from perflab.results.table import grouped, is_timed, pass_of, pass_rows
from perflab.results.words import (
    CONDITIONS,
    case_text,
    counted,
    duration,
    first_few,
    given_name,
    params_text,
    percent,
    shape_text,
    shared_words,
    times,
)

Points = list[dict[str, Row]]  # for each case, its timed rows by kernel
UNCOUNTED = "arithmetic was not counted"
UNREPEATED = "no repetitions, so no interval"
problem_of = attrgetter("operator", "dtype", "layout", "shape")
MAX_NAMED = 4  # kernels, passes or variants in one sentence


def verdict(rows: Sequence[Row], paired: bool = True, stopped: bool = False, checked: bool = True) -> str:
    alone = points_of([row for row in rows if not row.network])
    passes = points_of(pass_rows(rows))
    sentences = [failures(rows), whole_network(rows), *about_passes(passes, rows), *by_threads(alone, paired)]
    if not alone and not passes:
        sentences.append(nothing_timed(rows))
    sentences += [*notes(rows), inexact(rows), only_here(rows)]
    if not checked:
        sentences.append("No result was checked.")
    if stopped:
        sentences.append("The run was stopped before its end.")
    return " ".join(filter(None, sentences))


def failures(rows: Sequence[Row]) -> str:
    failed = grouped((row for row in rows if row.status in FAILED), attrgetter("kernel"))
    verbs = {"wrong": "is wrong", "error": "raised an error", "crashed": "crashed", "timeout": "timed out"}
    clauses = []
    for kernel, (first, *more) in list(failed.items())[:MAX_NAMED]:
        also = f" and fails {counted(len(more), 'more case')}" if more else ""
        verb = "could not be checked" if first.message.startswith(BrokenReference.__name__) else verbs[first.status]
        clauses.append(f"{kernel} {verb} on {case_text(first) or 'its only case'}{also}")
    if len(failed) > MAX_NAMED:
        clauses.append(f"{counted(len(failed) - MAX_NAMED, 'more kernel')} failed")
    return f"FAIL: {'; '.join(clauses)}." if clauses else ""


def inexact(rows: Sequence[Row]) -> str:
    clauses = []
    for kernel, own in grouped((row for row in rows if row.status == "inexact"), attrgetter("kernel")).items():
        worst = max(own, key=attrgetter("max_error"))
        where = f" in {counted(len(own), 'case')}" if len(own) < sum(row.kernel == kernel for row in rows) else ""
        clauses.append(f"{kernel} is inexact{where}, by up to {error_text(worst.max_error, worst.max_ulps)}")
    return f"{'; '.join(first_few(clauses, MAX_NAMED))}." if clauses else ""


def only_here(rows: Sequence[Row]) -> str:
    kernels = list(dict.fromkeys(row.kernel for row in rows if is_timed(row) and row.message.startswith(ONLY_HERE)))
    verb = "is" if len(kernels) == 1 else "are"
    return f"{', '.join(first_few(kernels, MAX_NAMED))} {verb} {ONLY_HERE}, not on other values." if kernels else ""


def nothing_timed(rows: Sequence[Row]) -> str:
    if any(map(is_timed, rows)):
        return "No kernel ran a whole pass."
    reasons = (f": {row.kernel} was skipped ({row.message})" for row in rows if row.status == "skipped")
    return f"Nothing was timed{next(reasons, '')}."


def points_of(rows: Sequence[Row]) -> Points:
    return [
        {row.kernel: row for row in rivals} for rivals in grouped(filter(is_timed, rows), attrgetter("point")).values()
    ]


def ranking(points: Points) -> list[str]:
    """Kernels, fastest first. One that ran under half as many cases as another cannot lead."""
    behind: dict[str, list[float]] = {}
    for point in points:
        best = min(row.seconds for row in point.values())
        for kernel, row in point.items():
            behind.setdefault(kernel, []).append(row.seconds / best)
    most = max(map(len, behind.values()))
    return sorted(behind, key=lambda kernel: (2 * len(behind[kernel]) < most, geometric_mean(behind[kernel])))


def standings(points: Points, paired: bool) -> tuple[str, list[Speedup], list[str]]:
    """The best kernel that is not a peer; its ratios to the fastest peer, or else to the runner-up; the others."""
    peers = {row.kernel for point in points for row in point.values() if row.peer}
    ranked = ranking(points)
    subject, *others = [kernel for kernel in ranked if kernel not in peers] or ranked
    rival = None if peers and subject not in peers else next(iter(others), subject)
    found = []
    for point in points:
        if subject in point:
            rivals = [row for row in point.values() if row.kernel != subject and (rival or row.peer)]
            found.append(speedup(point[subject], baseline_among(rivals, rival), paired))
    return subject, found, [kernel for kernel in others if kernel != rival]


def by_threads(points: Points, paired: bool) -> Iterator[str]:
    """Kernels rank differently on other numbers of threads, so the most and the fewest each get a verdict."""
    groups = grouped(points, lambda point: next(iter(point.values())).threads)
    if set(groups) <= {1}:
        yield from about_cases(points, paired)
        return
    ends = sorted({max(groups), min(groups)}, reverse=True)
    for threads in ends:
        first, *rest = about_cases(groups[threads], paired)
        yield f"With {counted(threads, 'thread')}, {first}"
        yield from rest if threads == ends[0] else ()
    if len(ends) > 1:
        yield from scaling(*(groups[threads] for threads in ends))


def scaling(most: Points, fewest: Points) -> Iterator[str]:
    """What more threads did for each kernel that was seen to be parallel; failing that, for each but the peers."""
    key = attrgetter("kernel", "operator", "dtype", "layout", "shape", "cache", "misalign")
    narrow = {(key(row), params_text(row)): row for point in fewest for row in point.values()}
    rows = (row for point in most for row in point.values())
    pairs = [(old, row) for row in rows if (old := narrow.get((key(row), params_text(row))))]
    parallel = {old.kernel for old, _ in pairs if old.parallel}
    chosen = [pair for pair in pairs if pair[0].kernel in parallel] or [pair for pair in pairs if not pair[0].peer]
    for kernel, own in list(grouped(chosen or pairs, lambda pair: pair[0].kernel).items())[:MAX_NAMED]:
        gains = [old.seconds / new.seconds for old, new in own]
        gain = " to ".join(dict.fromkeys(map(times, (min(gains), max(gains)))))
        old, new = own[0]
        unsure = ", but the timing is noisy" * any(row.noisy for pair in own for row in pair)
        yield f"{kernel} is {gain} as fast with {new.threads} threads as with {old.threads}{unsure}."


def about_cases(points: Points, paired: bool) -> Iterator[str]:
    if not points:
        return
    subject, found, others = standings(points, paired)
    rows = [each.row for each in found]
    if len(found) == 1:
        yield f"{subject} takes {duration(rows[0].seconds)}{one_case(found[0])}."
    else:
        yield many_cases(subject, found)
        yield range_of_limits(rows)
        yield crossover(points, paired)
        yield side_by_side(rows)
    yield the_rest(points, subject, others, paired)
    if len(found) > 1 and (unclaimed := sum(each.verdict == NO_CLAIM for each in found)):
        yield f"No ratio is claimed for {counted(unclaimed, 'case')} where an empty call is over half a rival's time."


def whole_network(rows: Sequence[Row]) -> str:
    """Each operator has a pass of its own. They add up, unless they are other ways to run the same layers."""
    layers = [row for row in rows if row.network]
    names = [rivals[0].name for rivals in grouped(layers, attrgetter("point")).values()]
    if len({row.operator for row in layers}) < 2 or len(set(names)) < len(names):
        return ""
    totals = {
        kernel: sum(row.seconds * row.count for row in own)
        for kernel, own in grouped(filter(is_timed, layers), attrgetter("kernel")).items()
        if len(own) == len(names)
    }
    each = [f"{duration(totals[kernel])} for {kernel}" for kernel in sorted(totals, key=totals.__getitem__)]
    total = f"The passes of {layers[0].network}, {len(names):,} layers in all, add up to"
    return f"{total} {', '.join(each[:MAX_NAMED])}{doubts(pass_rows(layers))}." if each else ""


def about_passes(passes: Points, layers: Sequence[Row]) -> Iterator[str]:
    for point in passes[:MAX_NAMED]:
        subject, (found,), others = standings([point], paired=True)
        row = found.row
        what = f"{case_text(row, without=[row.name])}, {counted(row.count, 'layer')}"
        padding = f"; {percent(row.useful_ops / row.ops)} of its work is useful" if row.useful_ops < row.ops else ""
        yield f"One pass of {row.network} ({what}) takes {subject} {duration(row.seconds)}{one_case(found)}{padding}."
        if len(passes) == 1 and row.count > 1:
            own = (layer for layer in layers if layer.kernel == subject and pass_of(layer) == pass_of(row))
            slowest = max(own, key=lambda layer: layer.seconds * layer.count)
            share = percent(slowest.seconds * slowest.count / row.seconds)
            yield f"Its slowest layer, {given_name(slowest) or shape_text(slowest)}, takes {share} of that."
            yield the_rest([point], subject, others, paired=True)
    if len(passes) > MAX_NAMED:
        yield f"The table of passes has {len(passes) - MAX_NAMED} more."


def named(baseline: Row) -> str:
    return f"{baseline.kernel} (a stand-in)" if baseline.stand_in else baseline.kernel


def of_limit(row: Row) -> str:
    limits = {"compute": "the peak compute rate", "call overhead": "the machine's limit (most of the time is the call)"}
    remark = f" ({UNCOUNTED})" * may_be_arithmetic(row)
    return f"{percent(limit_fraction(row))} of {limits.get(row.bound, f'{row.bound} bandwidth')}{remark}"


def may_be_arithmetic(row: Row) -> bool:
    """A small share of the bandwidth promises a gain that uncounted operations may not allow."""
    return not row.ops and row.bound != "call overhead" and limit_fraction(row) < 0.5


def lacks_interval(found: Speedup) -> bool:
    return isfinite(found.value) and isnan(found.low)


def one_case(found: Speedup) -> str:
    clauses = []
    if found.baseline:
        rival = named(found.baseline) + " (less an empty call)" * found.is_net
        span = f" ({times(found.low)} to {times(found.high)})" if isfinite(found.low * found.high) else ""
        ratio = f"{times(found.value)} as fast as {rival}"
        special = {
            NO_CLAIM: f"no ratio is claimed against {rival}, where an empty call is over half the time",
            "tie": f"a tie with {rival}",
            "unclear": f"{ratio} ({UNREPEATED})" if lacks_interval(found) else f"{ratio}, which is unclear{span}",
        }
        clauses.append(special.get(found.verdict, ratio))
    if isfinite(limit_fraction(found.row)):
        clauses.insert(0 if found.verdict == NO_CLAIM else 1, f"at {of_limit(found.row)}")
    separator = "; " if found.verdict == NO_CLAIM else ", "
    return ": " * bool(clauses) + separator.join(clauses) + doubts([found.row, found.baseline])


def place(row: Row, among: Sequence[Row]) -> str:
    """A case, in only the words that tell it from the others."""
    twins = {params_text(other) for other in among if problem_of(other) == problem_of(row)}
    needless = [*shared_words(among), *(twins if len(twins) == 1 else [])]
    return case_text(row, without=needless) or case_text(row)


def many_cases(subject: str, found: list[Speedup]) -> str:
    rows = [each.row for each in found]
    claimed = [each for each in found if isfinite(each.value)]
    if not claimed:
        ends = [
            f"{duration(row.seconds)} at {place(row, rows)}"
            for row in (pick(rows, key=net_seconds) for pick in (min, max))
        ]
        return f"{subject} takes from {ends[0]} to {ends[1]}{doubts(rows)}."
    rivals = grouped((each.baseline for each in claimed if each.baseline), attrgetter("kernel"))
    first, *more = rivals.values()
    rival = "the fastest peer" if more else named(first[0])
    worst, best = (pick(claimed, key=attrgetter("value")) for pick in (min, max))
    if len(claimed) == 1:
        return f"{subject} takes {duration(best.row.seconds)} at {place(best.row, rows)}{one_case(best)}."
    cases = counted(len(claimed), "case")
    mean = times(geometric_mean(each.value for each in claimed))
    unsure = doubts(row for each in claimed for row in (each.row, each.baseline))
    if all(each.verdict == "tie" for each in claimed):
        return f"{subject} and {rival} cannot be told apart in {cases} (geometric mean {mean}){unsure}."
    counts = Counter(each.verdict for each in claimed if not lacks_interval(each))
    details = [f"geometric mean of {cases}"]
    details += [f"{kind} in {counts[kind]:,}" for kind in ("slower", "unclear") if counts[kind]]
    details += ["less an empty call"] * any(each.is_net for each in claimed)
    details += [UNREPEATED] * any(map(lacks_interval, claimed))
    return (
        f"{subject} is {mean} as fast as {rival} ({', '.join(details)}): at best {times(best.value)}"
        f" ({place(best.row, rows)}), at worst {times(worst.value)} ({place(worst.row, rows)}){unsure}."
    )


def range_of_limits(rows: Sequence[Row]) -> str:
    known = [row for row in rows if isfinite(limit_fraction(row))]
    if not known:
        return ""
    low, middle, high = (percent(pick(map(limit_fraction, known))) for pick in (min, median, max))
    if len({row.bound for row in known}) == 1 and low == high and len(known) == len(rows):
        return f"It runs at {of_limit(known[0])}{doubts(known)}."
    where = f" in {len(known):,} of {len(rows):,} cases" * (len(known) < len(rows))
    span = f"{low} to {high}" + f"; {UNCOUNTED}" * any(map(may_be_arithmetic, known))
    return f"It typically reaches {middle} of the machine's limit{where} ({span}){doubts(known)}."


def crossover(points: Points, paired: bool) -> str:
    """Along one series of sizes, where the clear lead changes hands."""
    firsts = [next(iter(point.values())) for point in points]
    if len(grouped(firsts, attrgetter("operator", "dtype", "layout", *CONDITIONS))) > 1:
        return ""
    leaders = []
    for point in points:
        best, *rest = sorted(point.values(), key=attrgetter("seconds"))
        if rest and speedup(best, rest[0], paired).verdict == "faster":
            leaders.append(best)
    leaders.sort(key=attrgetter("working_set_bytes", "shape"))
    spells = [list(spell) for _, spell in groupby(leaders, attrgetter("kernel"))]
    if len(spells) != 2:
        return ""
    early, late = spells[0][-1], spells[1][0]
    if not any({early.kernel, late.kernel} <= point.keys() for point in points):
        return ""  # they were never rivals, as in a file of unrelated benchmarks
    unsure = doubts([early, late])
    return f"{early.kernel} leads up to {place(early, firsts)}, and {late.kernel} from {place(late, firsts)}{unsure}."


def side_by_side(rows: Sequence[Row]) -> str:
    """Which dtype, layout or condition to use, over the problems that were posed in all of them."""
    varied = [field for field in ("dtype", "layout", *CONDITIONS) if len({getattr(row, field) for row in rows}) > 1]

    def variant(row: Row) -> str:
        return " ".join(
            f"{field}={getattr(row, field)}" if field in CONDITIONS else getattr(row, field) for field in varied
        )

    variants = grouped(rows, variant)
    problems = [grouped(group, variant) for group in grouped(rows, attrgetter("operator", "shape")).values()]
    common = [
        problem for problem in problems if len(problem) == len(variants) and len(set(map(len, problem.values()))) == 1
    ]
    if len(variants) < 2 or not common:
        return ""
    means = {name: geometric_mean(row.seconds for problem in common for row in problem[name]) for name in variants}
    best, *rest = sorted(means, key=means.__getitem__)
    shown = rest if len(rest) <= MAX_NAMED else [*rest[: MAX_NAMED - 1], rest[-1]]
    factors = as_long({name: times(means[name] / means[best]) for name in shown})
    unsure = doubts(row for problem in common for group in problem.values() for row in group)
    return f"For {rows[0].kernel} on the same shape, {best} is quickest: {factors}{unsure}."


def the_rest(points: Points, subject: str, others: Sequence[str], paired: bool) -> str:
    factors, remarks, used = {}, {}, []
    for kernel in others[:MAX_NAMED]:
        both = [point for point in points if kernel in point and subject in point and not point[kernel].peer]
        found = (speedup(point[subject], point[kernel], paired) for point in both)
        if claimed := [each for each in found if isfinite(each.value)]:
            factors[kernel] = times(geometric_mean(each.value for each in claimed))
            verdicts = {each.verdict for each in claimed}
            if not verdicts & {"faster", "slower"} and not any(map(lacks_interval, claimed)):
                remarks[kernel] = " (unclear)" if "unclear" in verdicts else " (a tie)"
            used += [row for each in claimed for row in (each.row, each.baseline)]
    return f"Beside {subject}, {as_long(factors, remarks)}{doubts(used)}." if factors else ""


def as_long(factors: dict[str, str], remarks: dict[str, str] | None = None) -> str:
    first, *rest = factors
    clauses = {first: f"{first} takes {factors[first]} as long"} | {name: f"{name} {factors[name]}" for name in rest}
    return ", ".join(clause + (remarks or {}).get(name, "") for name, clause in clauses.items())
