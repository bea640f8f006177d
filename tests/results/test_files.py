import csv
import json
from math import inf
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from perflab.results import Results, files, load

US = 1e-6


@pytest.fixture
def results(row, context):
    params = {"window": (3, 3), "clamp": (0.0, inf), "weights": "packed"}
    rows = [row("tuned", US, params=params), row("mine", status="wrong", message="at 3", max_error=inf, params=params)]
    return Results([*rows, row("torch", status="skipped", params=params)], context)


def test_load_restores_everything(results, tmp_path):
    results.save(tmp_path / "a.json")
    loaded = load(tmp_path / "a.json")
    assert repr(loaded.rows) == repr(results.rows) and loaded.context == results.context


def test_the_file_is_strict_json_that_reads_as_google_benchmarks_alone(results, tmp_path):
    path = tmp_path / "a.json"
    results.save(path)
    document = json.loads(path.read_bytes(), parse_constant=pytest.fail)
    assert document["context"]["json_schema_version"] == 1 and document["context"]["mhz_per_cpu"] == 3000
    assert [entry["repetition_index"] for entry in document["benchmarks"]] == [*range(10), 0]
    assert {entry["time_unit"] for entry in document["benchmarks"]} == {"ns"}
    del document["perflab"]
    path.write_text(json.dumps(document))
    table = load(path).table
    assert table["status"].tolist() == ["ok", "error"]
    assert table.loc[0, ["seconds", "bytes_per_second"]].tolist() == approx([US, 8e9], rel=0.01)


def test_a_stored_format_1_file_opens():
    """Never write this file again: it stands for those that users keep."""
    results = load(Path(__file__).with_name("format-1.json"))
    assert results.table["status"].tolist() == ["ok", "ok", "wrong"] * 2
    assert results.rows[0].params == {"window": (3, 3)} and results.passes["layers"].tolist() == [2, 2, 2]
    assert results.rows[0].seconds == approx(3.605e-07) and results.context["machine"]["cpu"] == "AMD EPYC"
    assert "One pass of two-layers" in results.verdict and results.chart().to_dict() and results.roofline().to_dict()


def test_a_users_parameter_of_any_type_can_be_saved(row, tmp_path):
    Results([row("mine", US, params={"scale": np.float32(0.5), "activation": np.tanh})]).save(tmp_path / "a.json")
    assert load(tmp_path / "a.json").rows[0].params == {"scale": 0.5, "activation": "tanh"}


@pytest.mark.parametrize("name", ["a.json", "a.csv"])
def test_no_folder_goes_into_a_file(row, tmp_path, monkeypatch, name):
    monkeypatch.setattr(Path, "home", lambda: Path("/home/ada lovelace"))
    message = r'File "/home/ada lovelace/work/mine.py", /tmp/of-ada/cell.py:3, C:\Users\ada\k.py, 1/2 GB/s'
    rows = [row("mine", status="error", message=message, name="/encoder/layer.0/MatMul")]
    Results(rows, {"workload": "/home/ada lovelace/net.csv"}).save(tmp_path / name)
    text = (tmp_path / name).read_text(encoding="utf-8")
    assert "ada" not in text and "cell.py:3, k.py, 1/2 GB/s" in text and "/encoder/layer.0/MatMul" in text


def test_a_failed_save_leaves_the_earlier_file(results, tmp_path, monkeypatch):
    path = tmp_path / "a.json"
    path.write_text("earlier")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"No space.*a\.json"):
        results.save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


def test_names_stay_text_in_a_spreadsheet(row, tmp_path):
    Results([row("@mine", US, name='=HYPERLINK("x"),\n\u00e9')]).save(tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        (line,) = csv.DictReader(file)
    assert (line["name"], line["kernel"]) == ('\'=HYPERLINK("x"),\n\u00e9', "'@mine")
    assert float(line["seconds"]) == approx(US, rel=0.01)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "", "empty"),
        (lambda text: "m,n,k\n", "not readable as JSON"),
        (lambda text: '{"cells": []}', "neither perflab's nor Google Benchmark's"),
        (lambda text: "[" * 100_000, "recursion limit"),
        (lambda text: text.replace('"format":1', '"format":2'), "format 2.*upgrade"),
        (lambda text: text.replace('"threads":1,"cache"', '"threads":"many","cache"'), r"damaged at rows\.0\.threads"),
        (
            lambda text: text.replace('"status":"wrong"', '"status":"worng"'),
            r"damaged at rows\.1.*unknown status 'worng'",
        ),
        (lambda text: text.replace('"cores":2', '"cores":[]'), r"damaged at .*machine\.cores"),
        (lambda text: '{"context": {"json_schema_version": 2}, "benchmarks": []}', "schema version 2"),
        (lambda text: '{"benchmarks": [{"name": "a", "stats": {}}]}', "no usable `real_time`"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(results, tmp_path, damage, cause):
    path = tmp_path / "bad.json"
    results.save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(ValueError, match=rf"bad\.json .*{cause}"):
        load(path)


def test_an_oversized_file_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "free_bytes", lambda: 80)
    (tmp_path / "big.json").write_text("x" * 11)
    with pytest.raises(ValueError, match=r"11 bytes; the limit is 10"):
        load(tmp_path / "big.json")
