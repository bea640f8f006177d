"""How many planted faults `race` refuses, and how many right rewrites, beside `np.allclose` on the same set.

python tests/benchmarks/mutation.py [SEED [FUNCTION ...]]
"""

import sys
from pathlib import Path

import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.mutation.mutants import BEYOND_ROUNDING, examine
from tests.mutation.right_functions import FUNCTIONS

seed, names = int(sys.argv[1]) if sys.argv[1:] else 0, sys.argv[2:]
chosen = [right for right in FUNCTIONS if not names or right.loops.__name__ in names]
trials = []
for right in chosen:
    for trial in examine(right, seed):
        trials.append(trial)
        is_timed = trial.status in ("ok", "inexact")
        if is_timed != trial.is_right and (trial.is_right or trial.is_beyond_rounding):
            print("MISJUDGED", *trial[:6], f"{trial.roundings:.0f}x", trial.status, trial.message, flush=True)

table = pd.DataFrame(trials)
table = table.assign(refused=~table.status.isin(["ok", "inexact"]), inexact=table.status == "inexact")
table = table.assign(allclose_refused=~table.allclose, count=1)
print(f"{len(chosen)} functions, {table.elements.min():,} to {table.elements.max():,} elements")
groups = {
    "Mutants beyond rounding": ~table.is_right & (table.roundings > BEYOND_ROUNDING),
    "Mutants within rounding": ~table.is_right & (table.roundings <= BEYOND_ROUNDING),
    "Right rewrites": table.is_right,
}
for title, members in groups.items():
    counts = table[members].groupby("kind")[["count", "refused", "inexact", "allclose_refused"]].sum()
    counts.loc["all"] = counts.sum()
    print(f"\n{title}\n{counts.to_string()}")
