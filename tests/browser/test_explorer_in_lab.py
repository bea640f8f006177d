"""The explorer in real JupyterLab, with no network. One visit covers it all, since starting is most of the cost."""

import pytest

import perflab
from tests.browser.jupyter_lab import Lab, serve


@pytest.fixture
def lab(page, tmp_path):
    with serve(tmp_path) as address:
        yield Lab(page, address)


def test_choose_run_hover_stop_upload_and_show(lab, tmp_path):
    page, explorer = lab.page, lab.explorer
    lab.open()

    # Choose.
    lab.field("operator").locator("select").select_option("sum_pool")
    lab.chip("layouts", "nchw").wait_for()
    assert lab.field("dtypes").get_by_role("button").all_inner_texts() == ["f32", "f16"]
    lab.type("shape", "1x2")
    explorer.locator(".perflab-error", has_text="N x H x W x C").wait_for()
    explorer.locator(".perflab-run:disabled").wait_for()
    lab.field("operator").locator("select").select_option("relu")
    lab.chip("sweep", "n").wait_for()
    lab.chip("kernels", "scalar").click()
    lab.type("range", "1e5", 1)
    lab.type("range", "3", 2)
    lab.wait_for_status("3 cases, 3 kernels")

    # Run, and hover.
    lab.run()
    lab.points.nth(8).wait_for()
    assert explorer.locator(".perflab-pass").count() == 3
    assert "as fast as numpy" in explorer.locator(".perflab-verdict").inner_text()
    lab.points.last.hover(force=True)
    page.locator("#vg-tooltip-element.visible", has_text="GB/s").wait_for()
    assert "undefined" not in page.locator("#vg-tooltip-element").inner_text()

    # The other tabs and buttons.
    lab.press("Roofline")
    explorer.get_by_text("f32 peak").wait_for()
    lab.press("Source")
    explorer.get_by_text("tuned: vectorised").wait_for()
    lab.press("Copy as code")
    explorer.get_by_text("Copied").wait_for()
    assert "shape=[1000, 10000, 100000]" in page.evaluate("navigator.clipboard.readText()")
    lab.press("Save")
    lab.wait_for_status("Saved as")
    assert len(perflab.load(next(tmp_path.glob("results-*.json")))) == 9

    # Stop keeps what was measured.
    lab.press("Throughput")
    lab.type("range", "200", 2)
    lab.wait_for_status("200 cases")
    lab.press("Run")
    lab.points.nth(11).wait_for()
    lab.press("Stop")
    lab.wait_for_status("Stopped after")
    assert 12 <= int(lab.status.inner_text().split()[-2]) < 600

    # A file larger than one of Jupyter's messages arrives, and what is wrong with it shows.
    upload = explorer.locator("input[type=file]")
    upload.set_input_files({"name": "big.onnx", "mimeType": "", "buffer": bytes(11 * 2**20)})
    explorer.locator(".perflab-error", has_text="big.onnx").wait_for()
    upload.set_input_files({"name": "layers.csv", "mimeType": "text/csv", "buffer": b"M,N,K\r\n4,8,16\r\n2,3,5\r\n"})
    lab.wait_for_status("2 cases")

    # Results in a cell are drawn by Lab itself.
    lab.execute('perflab.run(perflab.sweep("relu", shape=[100, 1000, 10000]), kernels="tuned", progress=False)')
    page.locator(".jp-RenderedVegaCommon5 :is(canvas, svg.marks)").wait_for()
