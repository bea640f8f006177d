"""The explorer without a browser: its menus, and its Run button with real kernels."""

import nbformat
import numpy as np
import papermill
import pytest

import perflab
from perflab.operators import OPERATORS
from perflab.views.explorer import notebook
from perflab.views.explorer.choices import sizes_between
from perflab.views.notebook_files import NOTEBOOKS, execute

SMALL = {"first": 100, "last": 1000, "points": 3}
DOUBLE = perflab.Operator(
    "double",
    reference=lambda x: 2 * x,
    inputs=lambda case, rng: (rng.random(case.shape, dtype=np.float32),),
    cost=lambda case: perflab.Cost(4 * case.shape[0], 4 * case.shape[0], ops=case.shape[0], items=case.shape[0]),
    kernels=[perflab.Kernel.of(lambda x: x + x, "add")],
)


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    """The user's notebook. No library is loaded ahead of need."""
    found = {}
    monkeypatch.setattr(notebook, "variables", lambda: found)
    monkeypatch.setattr("perflab.views.explorer.warm_up", lambda: None)
    return found


def test_whatever_the_menus_offer_can_be_run():
    lab = perflab.explore()
    for name, operator in OPERATORS.items():
        lab.choose(operator=name, dtype=operator.dtypes, layout=[each for each in operator.layouts if each])
        assert lab.controls.form.dtype.options == list(operator.dtypes)
        assert not lab.run_button.disabled, lab.errors.value
        for preset in lab.controls.form.preset.options[1::10]:
            lab.controls.form.preset.value = preset
            assert not lab.run_button.disabled, lab.errors.value
            assert {case.shape for case in lab.controls.read()[1].cases} == {
                tuple(map(int, preset.split()[0].split("x")))
            }
    for name in lab.controls.workload.options[1:]:
        assert not lab.choose(workload=name).run_button.disabled, lab.errors.value


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ({"shape": "1x7"}, "N x H x W x C"),
        ({"shape": "<b>"}, "&lt;b&gt;"),
        ({"window": "99x99"}, "window"),
        ({"first": "50", "last": "5"}, "from 50 to 5"),
    ],
)
def test_bad_text_is_explained_and_disables_run(choices, cause):
    lab = perflab.explore("sum_pool", **choices)
    assert cause in lab.errors.value
    assert lab.run_button.disabled
    with pytest.raises(ValueError):
        lab.run()
    assert not lab.choose(operator="relu").run_button.disabled
    assert "perflab-error" not in lab.errors.value


@pytest.mark.parametrize("choices", [{"operator": "relux"}, {"dtype": "f64"}, {"kernels": ["tunde"]}, {"shaep": 5}])
def test_unknown_names_are_refused_with_the_choices(choices):
    with pytest.raises(ValueError, match=r"unknown .*choose from"):
        perflab.explore(**choices)


def test_the_first_argument_may_be_a_workload_but_not_a_kernel():
    assert perflab.explore("googlenet").controls.workload.value == "googlenet"
    with pytest.raises(TypeError, match="operator comes first"):
        perflab.explore(np.abs)


def test_sizes_are_round_and_keep_their_ends():
    assert sizes_between("16", "65536", 7) == [16, 64, 256, 1024, 4096, 16384, 65536]
    assert sizes_between("1e3", "1e5", 5) == [1000, 3200, 10_000, 32_000, 100_000]
    assert sizes_between("1", "4", 50) == [1, 2, 3, 4]


def test_a_notebooks_operator_runs_and_its_code_repeats_the_run(variables, tmp_path, monkeypatch):
    lab = perflab.explore()
    variables["doubling"] = DOUBLE
    lab.controls.form.find_operators()  # as after each cell
    lab.choose(operator="double", **SMALL)
    first = lab.run()
    assert "add" in lab.readout.head.value
    assert sum(row["role"] == "point" for row in lab.readout.chart.spec["datasets"]["rows"]) == 3
    exec(lab.code, variables)
    assert list(variables["results"].table.case) == list(first.table.case)

    lab.pin_button.click()
    lab.run()
    assert any(row["role"] == "pinned" for row in lab.readout.chart.spec["datasets"]["rows"])
    for tab in lab.readout.tabs.options:
        lab.readout.tabs.value = [tab]
        assert "perflab-error" not in lab.errors.value
    assert len(lab.readout.chart.spec["datasets"]["named"]) == 3

    monkeypatch.chdir(tmp_path)
    lab.save_button.click()
    lab.save_button.click()
    assert [len(perflab.load(path)) for path in tmp_path.iterdir()] == [3, 3]


def test_editing_a_kernels_cell_takes_effect_at_the_next_run(variables):
    exec("def mine(x): return x * 3", variables)
    lab = perflab.explore(operators=[DOUBLE], kernels=[variables["mine"]], **SMALL)
    with pytest.raises(AssertionError, match=r"mine.*wrong"):
        lab.run()
    assert "perflab-fail" in lab.readout.head.value
    exec("def mine(x): return x * 2", variables)
    assert set(lab.run().table.kernel) == {"add", "mine"}


def test_a_kernel_opens_on_the_operator_that_it_is_named_after():
    lab = perflab.explore(kernels={"my_global_average_pool": np.mean})
    assert lab.controls.form.operator.value == "global_average_pool"
    assert {"tuned", "my_global_average_pool"} <= set(lab.controls.kernels.value)
    assert "my_global_average_pool" not in lab.choose(operator="gemm").controls.kernels.value


def test_an_error_in_the_runs_thread_shows_and_is_raised():
    lab = perflab.explore(shape="1e13")
    with pytest.raises(ValueError, match="memory"):
        lab.run()
    assert "memory" in lab.errors.value
    assert lab.stop_button.disabled


def test_a_table_becomes_a_workload_and_a_bad_one_names_its_row(tmp_path):
    path = tmp_path / "layers.csv"
    path.write_text("m;n;k\n4;8;16\n2;3;5\n")
    lab = perflab.explore(workload=path, dtype="f16")
    assert [str(case) for case in lab.controls.read()[1].cases] == ["gemm f16 nn 4x8x16", "gemm f16 nn 2x3x5"]
    path.write_text("m;n;k\n4;8;16\n2;three;5\n")
    assert "row 3" in lab.choose(workload=path).errors.value


def test_papermill_presses_run_and_a_wrong_kernel_fails_the_notebook():
    book = nbformat.read(NOTEBOOKS / "explorer.ipynb", 4)
    cells = {cell.id: cell for cell in book.cells}
    broken = cells["own-kernel"].source.replace("range(x.size)", "range(1, x.size)")
    book.cells += [nbformat.v4.new_code_cell(source) for source in (broken, cells["headless"].source)]
    with pytest.raises(papermill.PapermillExecutionError, match=r"my_relu.*wrong") as failure:
        execute(book, {"press_run": True, "kernels": "tuned,my_relu", "shape": "1000"})
    # Only the last cell failed: the notebook as it ships ran to its end.
    assert failure.value.exec_count == 1 + sum(cell.cell_type == "code" for cell in book.cells)
