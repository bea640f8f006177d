"""How long a notebook waits to show 10,000 rows: python -m tests.benchmarks.explorer_large_results"""

from time import perf_counter

from perflab.views import display
from tests.views import invented_results as invented

if __name__ == "__main__":
    display.display = lambda *output, **options: None
    display.show_results(invented.sweep())  # the first chart of a process also loads Altair and Vega
    for name, results in (
        ("sweep", invented.sweep(sizes=range(1000, 2_501_000, 1000))),
        ("survey", invented.survey(5000)),
    ):
        began = perf_counter()
        display.show_results(results)
        print(f"{name} of {len(results):,} rows: {perf_counter() - began:.1f} s")
