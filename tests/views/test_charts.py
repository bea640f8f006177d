"""Charts are judged by what Vega draws from them, with the Vega-Lite that JupyterLab has."""

import json
from dataclasses import replace
from math import inf, nan
from xml.etree import ElementTree

import altair as alt
import pandas as pd
import pytest
import vl_convert

import perflab
from perflab.bench.hardware.limits import Machine
from perflab.results import Results
from perflab.views import charts, display, palette
from tests.views import invented_results as invented

RATES = {kind: [200e9, 90e9, 50e9, 25e9] for kind in ("read", "write", "copy")}
CEILINGS = {"threads": 1, "working_sets": [2**14, 2**19, 2**24, 2**29], "f32": 100e9, "int8": 400e9, **RATES}
MACHINE = Machine(caches={"L1": 2**15, "L2": 2**20, "L3": 2**25}, ceilings=[CEILINGS]).to_dict()
HOSTILE = "<img src=x onerror=alert(1)>'\"$a.b[0]$"


def on_machine(results):
    return Results(results.rows, {"machine": MACHINE})


def drawn(chart):
    spec = chart.to_dict(validate=False)
    return ElementTree.fromstring(vl_convert.vegalite_to_svg(spec, vl_version=display.LAB_VEGA_LITE))


def texts(chart):
    return {"".join(node.itertext()) for node in drawn(chart).iterfind(".//{*}text")}


def records(chart, role):
    return [row for row in chart.datasets["rows"] if row["role"] == role]


def test_a_sweep_has_units_human_ticks_cache_marks_and_a_ceiling():
    results = on_machine(invented.sweep())
    chart = results.chart()
    assert {"Bandwidth (GB/s)", "Working set", "1 MiB", "50", "L1", "L2", "L3", "machine's limit"} <= texts(chart)
    assert [row["value"] for row in records(chart, "point")] == pytest.approx(
        results.table.bytes_per_second / 1e9, 1e-4
    )
    assert all(row["low"] < row["value"] < row["high"] for row in records(chart, "point"))
    assert {row["value"] for row in records(chart, "ceiling")} == {200, 90, 25}
    assert isinstance(chart, alt.LayerChart)
    chart.to_dict(validate=True)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"y": "time"}, {"Time", "1 \u00b5s", "10 ms"}),
        ({"y": "items_per_second", "x": "n"}, {"Throughput (elements/s)", "n", "1 M", "10 G"}),
        ({"baseline": "scalar"}, {"Speed-up over scalar", "1\u00d7"}),
        ({"y": "limit_fraction"}, {"limit_fraction"}),
    ],
)
def test_other_axes(options, expected):
    assert expected <= texts(invented.sweep().chart(**options))


@pytest.mark.parametrize("axis", ["x", "y"])
def test_an_unknown_axis_is_refused_with_the_choices(axis):
    with pytest.raises(ValueError, match=f"unknown {axis} 'sise'.*working_set_bytes"):
        invented.sweep().chart(**{axis: "sise"})


def test_dtypes_stand_side_by_side_and_a_pinned_run_joins_its_own_panel():
    chart = charts.chart(invented.sweep(("f32", "qs8")), pinned=invented.sweep(("qs8",), slow=2))
    assert {"f32", "qs8", "pinned run"} <= texts(chart)
    assert {row["panel"] for row in records(chart, "pinned")} == {"qs8"}


def test_a_grid_of_shapes_gets_a_panel_for_each_value_of_the_other_axis():
    shapes = [(n, k) for k in (8, 512) for n in (10, 100, 1000, 10_000)]
    chart = invented.results(invented.rivals(point, shape) for point, shape in enumerate(shapes)).chart()
    assert {row["panel"] for row in records(chart, "point")} == {"k=8", "k=512"}


def test_few_cases_are_bars_where_a_wrong_kernel_has_a_word_and_no_bar():
    results = invented.sweep(sizes=(1000, 50_000))
    results.rows[1] = replace(results.rows[1], status="wrong", seconds=nan)
    results.rows[2].seconds_high = inf
    chart = results.chart()
    assert {"wrong", "1000", "50000"} <= texts(chart)
    assert "value" not in chart.datasets["rows"][1]


def test_a_networks_layers_add_up_to_its_pass():
    results = invented.network(("f32",))
    chart = results.chart()
    assert {"The whole pass", "Where the time of tuned goes"} <= texts(chart)
    assert any(text.startswith("\u00bb 1") for text in texts(chart))  # scalar's bar is cut short, but not its figure
    whole = next(row["value"] for row in chart.datasets["passes"] if row["kernel"] == "tuned")
    assert sum(row["value"] for row in chart.datasets["shares0"]) == pytest.approx(whole, 1e-3)


def test_a_survey_shows_each_cells_worst_case():
    results = invented.survey()
    chart = results.chart()
    ours = results.ratios().query("kernel == 'tuned'")
    worst = ours.groupby(["operator", "layout", "dtype"]).speedup.min()
    assert sorted(cell["value"] for cell in chart.datasets["cells"]) == pytest.approx(sorted(worst), 1e-4)
    assert any(ours.case[ours.speedup.idxmin()] in text for text in texts(chart))


def test_a_foreign_file_is_charted_as_time_against_its_argument():
    assert {"Time", "size", "BM_sort"} <= texts(invented.foreign().chart())
    assert any("needs" in text for text in texts(invented.foreign().roofline()))


def test_a_long_list_of_benchmarks_shows_the_slowest_and_says_so():
    first = invented.foreign().rows[0]
    rows = [replace(first, shape=(), axes=(), kernel=f"BM_{i}", seconds=i * 1e-6) for i in range(1, 500)]
    found = texts(Results(rows).chart())
    assert {"BM_499", "The 64 slowest of 499 rows"} <= found
    assert "BM_1" not in found
    assert "Not shown, for lack of size: 499 rows" in texts(Results(invented.foreign().rows + rows).chart())


def test_the_roofline_names_its_roofs():
    found = texts(on_machine(invented.sweep(("f32", "qu8"))).roofline())
    assert {"L1", "memory", "f32 peak 100 GOP/s", "int8 peak 400 GOP/s"} <= found
    assert any("L1 200 GB/s" in text and "memory 25.0 GB/s" in text for text in found)


def test_a_comparison_names_the_case_that_changed():
    before, after = invented.sweep(), invented.sweep()
    after.rows[-2] = invented.sweep(slow=1.5).rows[-2]
    chart = perflab.compare(before, after).chart()
    assert chart.datasets["named"][0]["verdict"] == "slower"
    assert any(text.startswith("tuned") and str(4**13) in text for text in texts(chart))


def test_nothing_timed_says_so():
    failed = Results(replace(row, status="wrong", seconds=nan) for row in invented.sweep().rows)
    assert texts(failed.chart()) == texts(Results([]).chart()) == {"Nothing was timed."}


def test_a_kernel_has_one_colour_everywhere_and_shares_it_with_no_rival():
    assert palette.looks(["mine", "tuned", "yours"])["yours"] == palette.looks(["yours"])["yours"]
    assert len({colour for colour, _ in palette.looks(["tuned", "numpy", *"abcdefghi"]).values()}) == 11


def test_ten_thousand_rows_are_all_charted_in_a_few_megabytes():
    spec = invented.sweep(sizes=range(1000, 2_501_000, 1000)).chart().to_dict(validate=False)
    assert sum(row["role"] == "point" for row in spec["datasets"]["rows"]) == 10_000
    assert len(json.dumps(spec)) < 4e6


def test_a_chart_shows_without_a_network_even_once_changed():
    data, _ = invented.sweep().chart().properties(title="Mine")._repr_mimebundle_()
    assert data["application/vnd.vegalite.v5+json"]["title"] == "Mine"
    assert data["image/png"].startswith("iVBOR")


def test_names_stay_text():
    results = invented.sweep(kernels={HOSTILE: 1}, name=HOSTILE)
    assert any(text.startswith("<img src") for text in texts(results.chart()))
    results.rows[0].status, results.rows[0].message = "wrong", HOSTILE
    results = Results(results.rows)
    html = display.verdict_html(results.verdict) + display.marks_html(results) + display.results_table(results)
    assert "<img" not in html + display.table_html(pd.DataFrame({HOSTILE: [HOSTILE]}))


def test_a_table_that_is_cut_short_keeps_its_failures():
    results = invented.sweep()
    results.rows[-1].status, results.rows[-1].message = "wrong", "out[7] is 3"
    assert "out[7] is 3" in display.results_table(results, most=5)
