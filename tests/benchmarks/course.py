"""Run lessons at full size: does each promised effect appear, and does each solution earn gold?

python -m tests.benchmarks.course [LESSON_NUMBER ...]      on an otherwise idle computer
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.course.lessons import LESSONS, read, run_with_solutions

MAX_SECONDS = 60
# By lesson: the effect, its size in the lesson's own variables, and the least that bears out the prose.
EFFECTS = {
    "1": [
        ("first call / third", "first / third", 100),
        ("one number's time / ten's", "seconds[1] / seconds[10]", 0.5),
        ("expected time / deleted loop's", "expected / measured", 100),
        ("slowest sample's excess / fastest's", "(samples.max() - typical) / (typical - samples.min())", 2),
        ("np.sum's speed-up on the largest", "ratios.speedup.iloc[-1]", 1.2),
        ("no winner against itself", "ratios.query('kernel != \"np.sum\"').verdict.isin(['tie', 'unclear']).mean()", 1),
    ],
    "3": [
        ("tuned in L1 / in memory", "rate[small] / rate[large]", 2),
        ("lead over scalar, small / large", "gain[small] / gain[large]", 1.5),
        ("time for every eighth / for all", "by_step[8] / by_step[1]", 0.5),
        ("time for every 8th / every 64th", "by_step[8] / by_step[64]", 2),
    ],
    "4": [
        ("auto over scalar, 256 channels", "auto[256]", 2),
        ("that lead / the lead at 3 channels", "auto[256] / auto[3]", 2),
        ("tuned over auto, 3 channels", "tuned[3] / auto[3]", 3),
    ],
    "5": [
        ("vectoriser's gain, nhwc / nchw", "gain['nhwc'] / gain['nchw']", 2),
        ("four chains over one", "cycles['one_chain'] / cycles['four_chains']", 1.8),
        ("auto nhwc, many channels / 3", "rate['auto', 'nhwc', 5461] / rate['auto', 'nhwc', 3]", 2),
        ("tuned nchw, many pixels / 9", "rate['tuned', 'nchw', 3] / rate['tuned', 'nchw', 5461]", 1.5),
    ],
    "6": [
        ("f16 over f32, from memory", "trade['speed-up, batch']['f16']", 1.5),
        ("qu8 over f32, from memory", "trade['speed-up, batch']['qu8']", 2.5),
        ("bnnm over f32", "rate['bnnm'] / rate['gemm']", 1.2),
    ],
    "7": [
        ("loop-order over auto", "rate['loop-order'] / rate['auto']", 4),
        ("register-tile over loop-order", "rate['register-tile'] / rate['loop-order']", 1.3),
        ("packing over register-tile, power of two", "gain['power of two']", 1.05),
        ("register-tile over packing, few rows", "1 / gain['few rows']", 1.05),
        ("tuned / peak", "rate['tuned'] / peak", 0.7),
    ],
    "8": [
        ("share of the 8 slowest layers", "layers.share.nlargest(8).sum()", 0.3),
        ("padded time / plain", "both.seconds['padded'] / both.seconds['plain']", 0.97),
        ("cold's cost, classifier / convolution", "slowdown['classifier'] / slowdown['convolution']", 1.3),
        ("threads' speed-up of the pass", "by_threads[1].sum() / by_threads[threads].sum()", 1.3),
    ],
}


def confirm(lesson: Path) -> bool:
    effects, own_cells = EFFECTS.get(lesson.name[0], []), len(read(lesson).cells) + 1  # papermill adds the parameters
    with TemporaryDirectory() as folder:
        sizes = [f"print(float({size}))" for _, size, _ in effects]
        executed, _, solutions = run_with_solutions(lesson, Path(folder), quick=False, afterwards=sizes)
    seconds = sum(cell.metadata.papermill.duration for cell in executed.cells[:own_cells])
    findings = [(seconds < MAX_SECONDS, f"runs in {seconds:.0f} s")]
    for (effect, _, least), cell in zip(effects, executed.cells[own_cells:], strict=False):
        size = float(cell.outputs[0].text)
        findings.append((size >= least, f"{effect}: {size:,.2f} (at least {least})"))
    for each in solutions.query("baseline != ''").itertuples():
        findings.append((each.tier == "gold", f"{each.exercise}: {each.speedup:.2f}x {each.baseline}, {each.tier}"))
    findings.append((solutions.ok.all(), "every solution passes"))
    print(lesson.stem, *(f"  {'ok  ' if met else 'MISS'} {text}" for met, text in findings), sep="\n", flush=True)
    return all(met for met, _ in findings)


if __name__ == "__main__":
    confirmed = [confirm(lesson) for lesson in LESSONS if lesson.name[0] in sys.argv[1:] or not sys.argv[1:]]
    sys.exit(not confirmed or not all(confirmed))
