from click.testing import CliRunner

from perflab.bench.row import Row
from perflab.cli import main
from perflab.results import Results

NAME = "</script><img src=x onerror=document.title='run'> $a$ *b* {{7*7}}"


def test_the_report_opens_offline_with_tooltips_and_the_failure_on_top(page, tmp_path):
    def results(seconds, *more):
        samples = [seconds * (1 + i / 1000) for i in range(8)]
        times = {"seconds": seconds, "seconds_low": samples[0], "seconds_high": samples[-1], "samples": samples}
        timed = Row(0, NAME, "relu", "f32", "", (1000,), {}, "tuned", bytes=8000, working_set_bytes=8000, **times)
        return Results([timed, *more], {"workload": NAME})

    results(1e-6).save(tmp_path / "before.json")
    wrong = Row(0, NAME, "relu", "f32", "", (1000,), {}, NAME, status="wrong", message=NAME)
    results(2e-6, wrong).save(tmp_path / "after.json")
    out = tmp_path / "report.html"
    arguments = ["report", tmp_path / "after.json", "--baseline", tmp_path / "before.json", "--out", out]
    assert CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False).exit_code == 1

    complaints = []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.goto(out.as_uri())
    assert page.locator("h2").all_inner_texts() == ["Findings", "Correctness", "Charts", "Tables", "Machine", "Method"]
    banner = page.locator(".perflab-bad").first
    assert banner.inner_text() == f"FAIL in 1 of 2 results: {NAME}." and banner.bounding_box()["y"] < 300
    assert "Against the baseline" in page.inner_text("body") and "report.show" not in page.content()

    page.locator(".chart svg .mark-rect.role-mark path").first.hover(force=True)
    tooltip = page.locator("#vg-tooltip-element.visible")
    assert "tuned" in tooltip.inner_text() and NAME in tooltip.inner_text()
    assert page.locator(".chart svg").count() == 2 and page.locator("img").count() == 0
    assert page.title() == f"{NAME} - perflab report" and not complaints
