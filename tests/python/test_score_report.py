"""The page of a score, and the chart and ranking that it shares with a diff, as a browser shows them."""

import itertools
import math
import os

import numpy as np
import pytest

import qfs
from qfs._report import check_path, group_of, labels_of, write_score
from support.browser import choose, chromium, load, ranking, texts
from support.containers import write_model
from support.scores import candidate, score

HOSTILE = "</script><img src=x onerror=\"document.title='x'\"><!--<script>REPORT_DATA"
# Where the browser has really drawn each thing, in the chart's own units.
GEOMETRY = """
const box = (node) => {
  if (!node) return null;
  const { x, y, width, height } = node.getBBox();
  return [x, y, x + width, y + height];
};
const numbers = (node, ...names) => node && names.map((name) => Number(node.getAttribute(name)));
return [box(document.querySelector("#chart .frame")), [...document.querySelectorAll("#chart .point")].map((group) => ({
  title: group.querySelector("title").textContent,
  words: group.querySelector(".label")?.textContent,
  at: numbers(group.querySelector("circle"), "cx", "cy"),
  box: box(group.querySelector(".label")),
  leader: numbers(group.querySelector(".leader"), "x1", "y1", "x2", "y2"),
}))];
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    def show(result):
        write_score(result, tmp_path / "report.html")
        load(browser, tmp_path / "report.html")

    return show


def distance(box, point):
    left, top, right, bottom = box
    return math.dist(point, (np.clip(point[0], left, right), np.clip(point[1], top, bottom)))


def assert_labels_are_clear(frame, points):
    labelled = [point for point in points if point["box"]]
    for a, b in itertools.combinations([point["box"] for point in labelled], 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
    for point in labelled:
        box, others = point["box"], [other for other in points if other is not point]
        assert distance(frame, box[:2]) == distance(frame, box[2:]) == 0
        assert all(distance(box, other["at"]) > 6 for other in points)
        if not point["leader"]:
            assert distance(box, point["at"]) < 12
            assert all(distance(box, other["at"]) > distance(box, point["at"]) + 3 for other in others)
            continue
        start, end = point["leader"][:2], point["leader"][2:]
        assert start == point["at"] and distance(box, end) < 3
        for spot in np.linspace(start, end, 40):
            assert all(distance(other["box"], spot) > 0 for other in others if other["box"])


def scattered(count, seed):
    """Sizes and divergences come in clumps, as those of real quants do."""
    rng = np.random.default_rng(seed)
    bits = rng.choice([2.5, 3.5, 4.25, 4.5, 4.5, 4.5, 5.5, 6.5, 8.5], count) * rng.uniform(0.98, 1.02, count)
    klds = 100 * 4**-bits * rng.uniform(0.8, 1.25, count)
    return [candidate(f"Llama-3.1-8B-Instruct-IQ{i}_XS.gguf", 1000 * bits[i], klds[i]) for i in range(count)]


CHARTS = {
    **{f"{count} scattered, seed {seed}": scattered(count, seed) for count in (1, 3, 12, 20) for seed in range(3)},
    "at one point": [candidate(f"copy-{i}", 100, 0.1) for i in range(12)],
    "of one size": [candidate(f"W{'W' * 40}{i}" * (i % 2 + 1), 100, 0.1 + i / 1000) for i in range(12)],
    "exact": [candidate(f"exact-{i}", 100 + i, 0) for i in range(5)],
}


@pytest.mark.stress
@pytest.mark.parametrize("name", CHARTS)
def test_every_point_has_a_clear_label(name, show, browser):
    show(score(*CHARTS[name]))
    frame, points = browser.execute_script(GEOMETRY)
    assert_labels_are_clear(frame, points)
    by_label = {point["title"].split(": ")[0]: point for point in points}
    assert len(ranking(browser)) == len(CHARTS[name])
    labels = browser.execute_script("return [...document.querySelectorAll('#ranking button')].map(b => b.title)")
    for (rank, *_), label in zip(ranking(browser), labels, strict=True):
        number, _, words = by_label[label]["words"].partition(" ")
        assert number == f"#{rank}" and words.lstrip("\u2026") in label


def test_a_crowd_owns_up_to_the_labels_that_it_lacks(show, browser):
    show(score(*(candidate(f"copy-{i}", 100, 0.1) for i in range(80))))
    frame, points = browser.execute_script(GEOMETRY)
    assert_labels_are_clear(frame, points)
    assert f"{sum(not point['box'] for point in points)} points without room" in texts(browser, "#chart figcaption")[0]


def test_points_stand_where_the_axes_say(show, browser):
    sides = [(50, 1), (100, 0.1), (150, 0.001), (200, 0)]
    show(score(*(candidate(str(megabytes), megabytes, kld) for megabytes, kld in sides)))
    at = {point["title"].split(":")[0]: point["at"] for point in browser.execute_script(GEOMETRY)[1]}
    ticks = browser.execute_script(
        "return [...document.querySelectorAll('.size-tick, .error-tick')]"
        ".map(t => [t.textContent, Number(t.getAttribute('x')), Number(t.getAttribute('y'))])"
    )
    places = {words: place for words, *place in ticks}
    for megabytes, kld in sides:
        assert at[str(megabytes)] == pytest.approx([places[f"{megabytes} MB"][0], places[str(kld)][1] - 4])


def test_the_first_screen_says_which(show, browser):
    sides = scattered(12, 0)
    show(score(*sides))
    unbeaten = [
        each["label"].removeprefix("Llama-3.1-8B-Instruct-").removesuffix(".gguf")
        for each in sorted(sides, key=lambda each: each["kld"]["mean"])
        if not any(other["bytes"] <= each["bytes"] and other["kld"]["mean"] < each["kld"]["mean"] for other in sides)
    ]
    assert texts(browser, "#ranking .best button") == unbeaten and 1 < len(unbeaten) < 12
    assert len(texts(browser, "#chart .point.best")) == len(unbeaten)
    assert browser.execute_script("return document.getElementById('overview').getBoundingClientRect().bottom") < 700
    assert browser.execute_script(
        "const t = document.getElementById('ranking'); return t.offsetWidth <= t.parentNode.offsetWidth"
    )
    assert texts(browser, "#ranking th")[1] == "Llama-3.1-8B-Instruct-\u2026"


def test_a_short_name_is_never_that_of_two(show, browser):
    show(score(candidate("q4.gguf", 1, 0.1), candidate("q4/", 2, 0.2)))
    assert texts(browser, "#ranking button") == ["q4.gguf", "q4/"]


def test_the_table_has_each_figure(show, browser):
    one_chunk = {"mean": 0.25, "error": None, "median": 0.1, "p99": 2, "max": 9}
    show(
        score(
            candidate("worse", 100, 0.25, bits=6, perplexity=18.5, top1=0.75, notes=["Only the weights."])
            | {"kld": one_chunk},
            candidate("exact", 269, 0, bits=16),
            candidate("better", 100, 0.05, bits=6, perplexity=15.5, top1=0.875),
        )
    )
    assert ranking(browser) == [
        ["1", "exact", "269 MB", "16.00", "0", "14.80", "100.00%", ""],
        ["2", "better", "100 MB", "6.00", "0.0500 \u00b10.0025", "15.50", "87.50%", ""],
        ["3", "worse", "100 MB", "6.00", "0.250", "18.50", "75.00%", "#2"],
    ]
    assert texts(browser, "[data-rank='3'] .note") == ["Only the weights."] and not texts(browser, "#groups")
    browser.find_element("css selector", "#chart [data-rank='3'] circle").click()
    assert texts(browser, "#figures strong") == ["0.250", "0.100", "2.00", "9.00", "18.50", "75.00%"]
    assert "+25.00% from 14.80" in texts(browser, "#figures .hint")


@pytest.mark.parametrize(("by", "order"), [("layer", ["l.2", "l.10", "other"]), ("role", ["l.10", "other", "l.2"])])
def test_groups_are_those_of_the_chosen_candidate(by, order, show, browser):
    klds = {"other": 0.02, "l.10": 0.03, "l.2": 0}
    groups = [{"name": name, "bytes": 2000, "kld": kld} for name, kld in klds.items()]
    show(score(candidate("a", 100, 0.01, groups=groups[:1]), candidate("b", 50, 0.1, groups=groups), by=by))
    assert texts(browser, "#groups td") == ["other", "2 kB", "0.0200", ""]
    choose(browser, "b")
    assert texts(browser, "#groups td:first-child") == order


def test_text_stays_text(show, browser):
    result = score(candidate(HOSTILE, 100, 0.1, notes=[HOSTILE], groups=[{"name": HOSTILE, "bytes": 1, "kld": 0}]))
    result["original"]["source"] = HOSTILE + os.fsdecode(b"\xff")
    show(result | {"by": "role"})
    for selector in "#ranking button", "#ranking .note", "#groups td:first-child", "#verdict strong":
        assert texts(browser, selector) == [HOSTILE]
    assert browser.title == "qfs score" and not texts(browser, "img")
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (score(), "candidates"),
        (score(candidate("a", 1, 0.1, perplexity=math.inf)), 'candidate 0: "perplexity"'),
        (score(candidate("a", 1, 0.1), candidate("b", 1, 0.1) | {"kld": {"mean": math.nan}}), 'candidate 1: "mean"'),
        (score(candidate("a", 1, 0.1), original={"source": "a"}), 'original: "bytes"'),
        (score(candidate("a", 1, 0.1), by="role"), "groups"),
        (score(candidate("a", 1, 0.1, groups=[])), "groups"),
    ],
)
def test_a_result_with_a_gap_is_refused(result, words, tmp_path):
    with pytest.raises(qfs.MisuseError, match=words):
        write_score(result, tmp_path / "report.html")
    assert not os.listdir(tmp_path)


def test_only_a_report_is_replaced(tmp_path):
    model, page = write_model(tmp_path / "m", {"w": np.ones(2)}), tmp_path / "new/report.html"
    result = score(candidate("a", 1, 0.1))
    check_path(page)
    assert not page.parent.exists()
    qfs.diff(model, model, html=page)
    write_score(result, page)
    assert '{"score":' in page.read_text()
    qfs.diff(model, model, html=page)
    page.write_text("precious")
    for attempt in check_path, lambda path: write_score(result, path):
        with pytest.raises(qfs.MisuseError, match="is no report"):
            attempt(page)
    assert page.read_text() == "precious"


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_folder_that_cannot_be_written_is_refused_at_once(tmp_path):
    (tmp_path / "locked").mkdir(0o555)
    with pytest.raises(qfs.Error, match="Permission denied"):
        check_path(tmp_path / "locked/new/report.html")


def test_groups_of_names():
    name = "model.layers.3.mlp.down_proj.weight"
    assert [group_of(name, "layer"), group_of(name, "role")] == ["model.layers.3", "down"]
    assert [group_of("lm_head.weight", "layer"), group_of("lm_head.weight", "role")] == ["other", "head"]
    with pytest.raises(qfs.MisuseError, match="by is tensor"):
        group_of(name, "tensor")


def test_labels_are_short_and_unique():
    want = {"/a/q4.gguf": "q4.gguf", "/a/xq4.gguf": "xq4.gguf", "/a/b/m/": "b/m/", "/a/c/m/": "c/m/", "m/": "m/"}
    assert labels_of(list(want)) == list(want.values())
    assert labels_of(["a/m", "a/m", os.fsdecode(b"a/\xff")]) == ["m", "m (2)", os.fsdecode(b"\xff")]
