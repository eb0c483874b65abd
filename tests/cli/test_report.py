"""qfs diff --html, as a browser shows it."""

import re

import numpy as np
import pytest

from support.browser import choose, chromium, load, prefer, ranking, texts
from support.candidates import figures, write_candidates
from support.containers import write_model
from support.mounting import run_qfs

HOSTILE = "</script><img src=x onerror=\"document.title='x'\"><!--<script>.1.REPORT_DATA"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def show(browser, folders, page, status=1):
    run_qfs("diff", *folders, "--html", page, "--by", "role", status=status)
    load(browser, page)


def test_its_figures_agree_with_numpy(browser, tmp_path, rng):
    folders, (original, *candidates) = write_candidates(tmp_path, rng)
    show(browser, folders, tmp_path / "new/report.html")
    for place, (label, candidate) in enumerate(zip(["fine", "coarse"], candidates, strict=True)):
        choose(browser, label)
        errors = {name: figures(original, candidate, [name])["relative_rmse"] for name in original}
        overall = figures(original, candidate, original)["relative_rmse"]
        assert ranking(browser)[place][1::3] == [label, f"{overall:.2%}"]
        down = figures(original, candidate, [name for name in original if "down" in name])["relative_rmse"]
        roles = texts(browser, "#roles td")
        assert roles[roles.index("down") + 4] == f"{down:.2%}"
        cell = f"model.layers.10, down: {errors['model.layers.10.mlp.down_proj.weight']:.2%} at"
        cells = texts(browser, "#map title")
        assert len(cells) == len(original) and any(text.startswith(cell) for text in cells)
        worst = max(errors, key=errors.get)
        error = (candidate[worst] - original[worst]).ravel()
        reach = 4 * np.sqrt(np.mean(error**2))
        bars = texts(browser, "#histograms figure:first-child title")
        assert bars == [f"{count} weights" for count in np.histogram(error.clip(-reach, reach), 41, (-reach, reach))[0]]


def test_the_table_sorts_and_filters(browser, tmp_path, rng):
    folders, (original, _, coarse) = write_candidates(tmp_path, rng)
    show(browser, folders, tmp_path / "report.html")
    want = {name: figures(original, coarse, [name]) for name in original}
    choose(browser, "coarse")
    assert texts(browser, "#tensors td")[0] == max(want, key=lambda name: want[name]["relative_rmse"])
    browser.find_element("css selector", "#tensors th:last-child").click()
    assert texts(browser, "#tensors td")[0] == max(want, key=lambda name: want[name]["max_error"])
    browser.find_element("css selector", "#tensors th:first-child").click()
    browser.find_element("id", "filter").send_keys("F16 down")
    assert texts(browser, "#tensors td:first-child") == [f"model.layers.{n}.mlp.down_proj.weight" for n in (0, 2, 10)]
    choose(browser, "fine")
    assert texts(browser, "#count") == ["0 of 0"]


def test_names_stay_text_and_nothing_is_fetched(browser, tmp_path, rng):
    folders, _ = write_candidates(tmp_path, rng, [HOSTILE])
    show(browser, folders, tmp_path / "report.html")
    assert HOSTILE in texts(browser, "#tensors td") and browser.title == "qfs diff" and not texts(browser, "img")
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_light_and_dark(browser, tmp_path, rng):
    show(browser, write_candidates(tmp_path, rng)[0], tmp_path / "report.html")
    for scheme, sign in ("light", 1), ("dark", -1):
        prefer(browser, scheme)
        paper, ink = browser.execute_script(
            "const s = getComputedStyle(document.body); return [s.backgroundColor, s.color]"
        )
        assert sign * (int(re.search(r"\d+", paper)[0]) - int(re.search(r"\d+", ink)[0])) > 180


def test_no_label_of_a_heat_map_is_cut_off(browser, tmp_path, rng):
    show(browser, write_candidates(tmp_path, rng, ["model.embed_tokens.weight"])[0], tmp_path / "report.html")
    starts = browser.execute_script("return [...document.querySelectorAll('#map text')].map((t) => t.getBBox().x)")
    assert "embedding" in texts(browser, "#map text") and min(starts) >= 0


def test_what_cannot_be_compared_is_listed(browser, tmp_path):
    a = write_model(tmp_path / "a", {"zero": np.zeros(2), "shape": np.ones(2), "nan": np.ones(2), "only": np.ones(1)})
    b = write_model(tmp_path / "b", {"zero": np.ones(2), "shape": np.ones(3), "nan": np.float32([np.nan, 1])})
    show(browser, [a, b], tmp_path / "report.html")
    assert len(texts(browser, "details li")) == 3
    show(browser, [a, a], tmp_path / "report.html", status=0)
    assert texts(browser, "#same") == ["No compared weight differs."]
    assert "is no report" in run_qfs("diff", a, b, "--html", a / "model.safetensors", status=1).stderr


def test_the_page_stays_small_with_many_tensors(browser, tmp_path):
    names = [f"model.layers.{number // 350}.mlp.experts.{number % 350}.up_proj.weight" for number in range(14_000)]
    folders = [write_model(tmp_path / str(value), dict.fromkeys(names, np.float32([value]))) for value in (1, 2)]
    show(browser, folders, tmp_path / "report.html")
    assert texts(browser, "#count") == ["200 of 14,000"] and len(texts(browser, "*")) < 3000


def test_a_candidate_with_gaps_beats_nothing(browser, tmp_path):
    """Leaving tensors out makes a model smaller, and NaN hides its errors."""
    ones = np.ones(100, np.float32)
    sides = {
        "original": {"a": ones, "b": ones},
        "half": {"a": ones},
        "nan": {"a": np.float16(ones), "b": np.float16(ones * np.nan)},
        "other": {"c": ones},
        "whole": {"a": ones * 2, "b": ones},
    }
    show(browser, [write_model(tmp_path / name, tensors) for name, tensors in sides.items()], tmp_path / "report.html")
    assert ranking(browser)[0][1] == "whole" and texts(browser, "#ranking .best button") == ["whole"]
    assert sorted(texts(browser, "#ranking .partial button")) == ["half", "nan", "other"]
    notes = " ".join(texts(browser, "#ranking .note"))
    assert "only 50%" in notes and "100 elements with NaN" in notes and "No float tensor" in notes


def test_sums_that_overflow_leave_a_page(browser, tmp_path):
    folders = [write_model(tmp_path / str(sign), {"w": np.float64([sign * 1e200])}) for sign in (1, -1)]
    show(browser, folders, tmp_path / "report.html")
    assert texts(browser, "#tensors td")[0] == "w" and not texts(browser, "#ranking .best")


def test_a_path_is_checked_before_the_work(tmp_path):
    a = write_model(tmp_path / "a", {"w": np.ones(2)})
    for path, words in (f"{tmp_path}/new/", "expected a file's name"), (a / "model.safetensors/r", "Not a directory"):
        assert words in run_qfs("diff", a, a, "--html", path, status=1).stderr
    assert not (tmp_path / "new").exists()
