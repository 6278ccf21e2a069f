import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import raydent
from raydent import RaydentError, cli
from raydent.teeth.review.raster import shade
from tests.processes import tables


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_shows_the_pictures_and_markup_in_a_name_stays_text(annotated):
    from playwright.sync_api import sync_playwright

    report, requests = annotated[1] / "report.html", []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        cards, text = page.locator("section.scan h3").all_inner_texts(), page.inner_text("body")
        assert page.locator("td b, [onerror]").count() == 0
    assert len(widths) == len(cards) and min(widths) > 300
    assert "loose/<img src=x onerror=alert(1)>.stl" in cards and "loose/<b>cut.stl" in text
    assert any(name.startswith("head-") for name in cards)
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]


def test_the_nearer_face_hides_the_farther():
    square = np.array([[1, 1, 0], [8, 1, 0], [8, 8, 0], [1, 8, 0.0]])
    vertices, faces = (
        np.vstack([square, square / 2 + [0, 0, 5]]),
        np.array([[0, 1, 2], [0, 2, 3], [4, 5, 6], [4, 6, 7]]),
    )
    for order in (slice(None), slice(None, None, -1)):
        image = np.zeros((10, 10, 3), np.uint8)
        shade(vertices, faces[order].copy(), 255 * np.eye(3)[[0, 0, 2, 2]][order].copy(), image)
        assert (image > 0).sum((0, 1)).tolist() == [64 - 16, 0, 16]


def test_a_scan_is_drawn_with_its_axes_unless_it_has_changed(own):
    manifest, results = own
    for scan in ("mouth-3-0000/upper.ply", "=1+1/in-cm.stl", tables(results)["implants"][0]["scan"]):
        red, green, blue = np.asarray(raydent.draw(results, scan), int).T
        assert (red > green + 90).sum() > 30 and (blue > red + 90).sum() > 30
    shutil.copy(manifest.parent / "=1+1/in-cm.stl", manifest.parent / "loose/ras.stl")
    with pytest.raises(RaydentError, match="has changed"):
        raydent.draw(results, "loose/ras.stl")


@pytest.mark.slow
@pytest.mark.usefixtures("shared_ray")
def test_the_tutorial(tmp_path, monkeypatch):
    blocks = re.findall(r"```(sh|python)\n(.*?)```", Path("docs/review.md").read_text(), re.DOTALL)
    shutil.copytree("jobs", tmp_path / "jobs")
    monkeypatch.chdir(tmp_path)
    for language, text in blocks:
        if language == "python":
            exec(text, {})
        for line in text.splitlines() if language == "sh" else ():
            assert cli.run(shlex.split(line)[1:]) == 0, line
    teeth = tables(tmp_path / "results")["teeth"]
    assert len(teeth) > 90 and all(row["reviewed"] for row in teeth)
    assert (tmp_path / "models/clinic/model.safetensors").exists()
