"""qfs diff --html, as a browser shows it."""

import re

import numpy as np
import pytest

from support.browser import chromium, prefer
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
    browser.get(page.as_uri())
    assert browser.get_log("browser") == []


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(n => n.textContent)", selector
    )


def test_its_figures_agree_with_numpy(browser, tmp_path, rng):
    folders, (original, *candidates) = write_candidates(tmp_path, rng)
    show(browser, folders, tmp_path / "new/report.html")
    for place, candidate in enumerate(candidates, 1):
        errors = {name: figures(original, candidate, [name])["relative_rmse"] for name in original}
        overall = figures(original, candidate, original)["relative_rmse"]
        assert texts(browser, f"#summary tr:nth-child({place + 1}) td")[3] == f"{overall:.2%}"
        cell = f"model.layers.10, down: {errors['model.layers.10.mlp.down_proj.weight']:.2%} at"
        cells = texts(browser, f"#maps figure:nth-child({place}) title")
        assert len(cells) == len(original) and any(text.startswith(cell) for text in cells)
        worst = max(errors, key=errors.get)
        error = (candidate[worst] - original[worst]).ravel()
        reach = 4 * np.sqrt(np.mean(error**2))
        bars = texts(browser, f"#histograms > div:nth-of-type({place}) figure:first-child title")
        assert bars == [f"{count} weights" for count in np.histogram(error.clip(-reach, reach), 41, (-reach, reach))[0]]


def test_the_table_sorts_and_filters(browser, tmp_path, rng):
    folders, (original, _, coarse) = write_candidates(tmp_path, rng)
    show(browser, folders, tmp_path / "report.html")
    want = {name: figures(original, coarse, [name]) for name in original}
    assert texts(browser, "#tensors td")[:2] == [max(want, key=lambda name: want[name]["relative_rmse"]), "coarse"]
    browser.find_element("css selector", "#tensors th:last-child").click()
    assert texts(browser, "#tensors td")[0] == max(want, key=lambda name: want[name]["max_error"])
    browser.find_element("css selector", "#tensors th:first-child").click()
    browser.find_element("id", "filter").send_keys("F16 down")
    assert texts(browser, "#tensors td:first-child") == [f"model.layers.{n}.mlp.down_proj.weight" for n in (0, 2, 10)]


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
    starts = browser.execute_script("return [...document.querySelectorAll('#maps text')].map((t) => t.getBBox().x)")
    assert "embedding" in texts(browser, "#maps text") and min(starts) >= 0


def test_what_cannot_be_compared_is_listed(browser, tmp_path):
    a = write_model(tmp_path / "a", {"zero": np.zeros(2), "shape": np.ones(2), "nan": np.ones(2), "only": np.ones(1)})
    b = write_model(tmp_path / "b", {"zero": np.ones(2), "shape": np.ones(3), "nan": np.float32([np.nan, 1])})
    show(browser, [a, b], tmp_path / "report.html")
    assert len(texts(browser, "details li")) == 3
    show(browser, [a, a], tmp_path / "report.html", status=0)
    assert texts(browser, "#maps") == ["No compared weight differs."]
    assert "is no report" in run_qfs("diff", a, b, "--html", a / "model.safetensors", status=1).stderr


def test_the_page_stays_small_with_many_tensors(browser, tmp_path):
    names = [f"model.layers.{number // 350}.mlp.experts.{number % 350}.up_proj.weight" for number in range(14_000)]
    folders = [write_model(tmp_path / str(value), dict.fromkeys(names, np.float32([value]))) for value in (1, 2)]
    show(browser, folders, tmp_path / "report.html")
    assert texts(browser, "#count") == ["200 of 14,000"] and len(texts(browser, "*")) < 3000
