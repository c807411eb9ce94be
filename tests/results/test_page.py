"""The page and its plots: what they draw, and what a real browser makes of them."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.svm import SVC

import maxentdsl
from maxentdsl.results.page import page
from maxentdsl.results.plots import plots, svg

EXAMPLES = Path(__file__).parents[2] / "examples"
BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
MARKUP = ["<script>document.title = 1</script>", "$5 to $\\bad{10", "_<img src=x onerror=1>&amp;", "東京\x07\uffff"]
RANDOM = np.random.default_rng(0)
INPUTS = RANDOM.normal(size=(60, 3))
SIGNS = np.where(INPUTS[:, 0] + INPUTS[:, 1] + RANDOM.normal(size=60) / 2 > 0, 1, -1)
SVM = """
data t
prior w ~ Normal(0, 1)
prior b ~ Flat
discriminant L(r) = dot(w, r.x) + b
constraint margin: E[r.y * L(r)] >= 1 for r in t soft linear(1)
"""


def solved(text, **data):
    return maxentdsl.compile(text, data=data).solve()._solved


def drawn(solution, title):
    """The axes of one plot, and what it has drawn, by label."""
    (plot,) = (each for each in plots(solution) if each.title.startswith(title))
    plot.draw(axes := Figure().add_subplot())
    handles, labels = axes.get_legend_handles_labels()
    return axes, dict(zip(labels, handles, strict=True))


def marked_up():
    text = """# </pre><script>document.title = 2</script>
    data t
    random row in t
    constraint share: P[row.kind == k] == 0.25 for k in levels(t.kind)
    report first = t[1].kind
    report rows = [{kind = r.kind} for r in t]
    """.replace("\n    ", "\n")
    return solved(text, t={"kind": [*MARKUP, MARKUP[0]]})


def test_balance_is_the_standardised_difference():
    people = pd.read_csv(EXAMPLES / "data" / "lalonde.csv")
    trainees, others = (people.loc[people.treat == k, ["age", "educ", "married"]] for k in (1, 0))
    solution = maxentdsl.load(EXAMPLES / "balancing.med").solve()._solved
    _, parts = drawn(solution, "Balance")
    assert_allclose(parts["before"].get_offsets()[:3, 0], (others.mean() - trainees.mean()) / others.std(ddof=0))
    assert_allclose(parts["after"].get_offsets()[:, 0], 0, atol=1e-6)
    assert sum(bar.get_height() for bar in drawn(solution, "Weights")[1]["after"]) == len(others)


@pytest.mark.parametrize(
    ("text", "law"),
    [
        ("random x in reals\nconstraint: E[log(1 + x^2)] == 2 * log(2)", stats.cauchy()),
        ("prior x ~ Beta(0.2, 0.2)", stats.beta(0.2, 0.2)),
    ],
)
def test_a_heavy_tail_or_a_pole_does_not_hide_the_density(text, law):
    x, y = drawn(solved(text), "Density")[1]["solution"].get_data()
    assert_allclose(y, law.pdf(x), rtol=1e-4)
    assert np.ptp(x) < 100 * (law.ppf(0.8) - law.ppf(0.2))
    assert y.max() < 100 * law.pdf(law.median())


def test_a_regression_on_numeric_codes_shows_its_means():
    text = "data t\nprior w ~ Flat\nobserve r.y ~ Normal(dot(w, onehot(r.k, t.k)), 1) for r in t"
    solution = solved(text, t={"k": [1, 1, 2, 2, 4, 4], "y": [0, 2, 4, 6, 2, 4]})
    assert_allclose(drawn(solution, "Regression")[1]["mean"].get_ydata(), [1, 1, 3, 3, 5, 5])


def test_a_density_stands_against_its_prior():
    _, parts = drawn(solved("prior x ~ Normal(0, 1)\nconstraint: E[x] == 1\nconstraint: E[x^2] == 1.25"), "Density")
    for name, law in (("prior", stats.norm()), ("solution", stats.norm(1, 0.5))):
        points, heights = parts[name].get_data()
        assert_allclose(heights, law.pdf(points), atol=1e-6)


def test_correlations_under_a_correlated_prior():
    text = "random z in reals(2)\nprior z ~ Normal(0, cov = matrix([4, 1], [1, 1]))\nconstraint: E[z[1]^2] == 4"
    assert_allclose(drawn(solved(text), "Correlations")[0].collections[0].get_array(), [[1, 0.5], [0.5, 1]], atol=1e-6)


def test_two_inputs_give_the_boundary_and_the_support_vectors():
    reference = SVC(kernel="linear", tol=1e-10).fit(INPUTS[:, :2], SIGNS)
    axes, parts = drawn(solved(SVM, t={"x": INPUTS[:, :2], "y": SIGNS}), "Decision boundary")
    assert_allclose(parts["support vector"].get_offsets(), INPUTS[np.sort(reference.support_), :2])
    assert_allclose(parts["y = 1"].get_offsets(), INPUTS[SIGNS == 1, :2])
    for lines in (each for each in axes.collections if not getattr(each, "filled", True)):
        for level, path in zip(lines.levels, lines.get_paths(), strict=True):
            assert_allclose(reference.decision_function(path.vertices), level, atol=1e-4)
    assert [list(each.levels) for each in axes.collections if not getattr(each, "filled", True)] == [[0], [-1, 1]]


def test_more_inputs_put_each_case_at_its_score():
    scores = SVC(kernel="linear", tol=1e-10).fit(INPUTS, SIGNS).decision_function(INPUTS)
    _, parts = drawn(solved(SVM, t={"x": INPUTS, "y": SIGNS}), "Scores")
    assert_allclose(parts["y = -1"].get_offsets()[:, 0], scores[SIGNS == -1], atol=1e-4)


def test_no_plane_is_drawn_where_a_text_also_moves_the_score():
    rows = {"x": INPUTS[:, :2], "y": SIGNS, "colour": np.where(INPUTS[:, 2] > 0, "red", "blue")}
    solution = solved(SVM.replace("r.x", '[r.x, r.colour == "red"]'), t=rows)
    assert [plot.title for plot in plots(solution)] == ["Scores of L"]


def test_a_regression_is_drawn_in_its_columns_own_units():
    text = "data t\nprior a ~ Flat\nprior b ~ Flat\nobserve (r.v - 1) / 10 ~ Normal(a + b * r.u, 0.3) for r in t"
    u, v = INPUTS[:, 0], INPUTS.sum(axis=1)
    axes, parts = drawn(solved(text, t={"u": u, "v": v}), "Regression of v")
    line = np.polynomial.Polynomial.fit(u, v, 1)
    points, means = parts["mean"].get_data()
    assert_allclose(means, line(points), atol=1e-8)
    points, edges = parts["± 2 sd"].get_paths()[0].vertices.T
    assert_allclose(np.abs(edges - line(points)), 2 * 0.3 * 10)
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("u", "v")


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("die", "Distribution of face"),
        ("gaussian_ratio", "Scores of L"),
        ("gp_classification", "Scores of diabetic(r)"),
        ("graphical_lasso", "Correlations of z"),
        ("kernel_density", "Fit of wait"),
        ("novelty", "Decision boundary of L"),
        ("svm_multiclass", "Scores of L"),
        ("two_outputs", "Regression of BD"),
    ],
)
def test_an_example_gets_the_plot_that_suits_it(name, title):
    solution = maxentdsl.load(EXAMPLES / f"{name}.med").solve()
    warnings = solution.warnings
    assert f'alt="{title}"' in solution._repr_html_()
    assert solution.warnings == warnings


def test_a_big_problem_gives_a_small_page():
    inputs = np.random.default_rng(1).normal(size=(20_000, 2))
    text = SVM + "random row in t\nconstraint: E[row.x] == 0.1\nreport all = [{r, p = pdf(row, r)} for r in t]"
    assert (
        len(page(solved(text, t={"x": inputs, "y": np.sign(inputs[:, 0] + 0.3 * np.sin(50 * inputs[:, 1]))}))) < 400_000
    )


def test_markup_and_dollars_stay_text_in_plots_whatever_the_users_settings():
    with mpl.rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        settings = dict(mpl.rcParams.copy())
        image = re.search('base64,([^"]*)', page(marked_up()))[1]
        assert dict(mpl.rcParams.copy()) == settings
    texts = [each.text.strip() for each in ElementTree.fromstring(base64.b64decode(image)).findall(".//{*}text")]
    assert {MARKUP[1], MARKUP[2], "東京\\x07\ufffd"} <= set(texts)


def test_a_graphs_names_are_valid_xml():
    (plot,) = plots(solved("data t\nrandom e in trees(levels(t.kind))", t={"kind": MARKUP}))
    assert "東京\\x07\ufffd" in [each.text for each in ElementTree.fromstring(svg(plot)).findall(".//{*}text")]


def test_negative_weights_are_drawn_and_not_taken_for_zeros():
    """The regression estimator's weights are 1 + target * x / var(x) for a centred x: -1, 0.5, 1.5 and 3."""
    text = 'data t\nrandom s in t\nprior s ~ Weights(1, distance = "linear")\nconstraint: E[s.x] == 4.25\n'
    solution = solved(text + "random d in 1..2\nconstraint: E[d] == 2", t={"x": [-4, -1, 1, 4]})
    bars = drawn(solution, "Weights")[1]["after"]
    assert (bars[0].get_x(), sum(bar.get_height() for bar in bars)) == pytest.approx((-1, 4))
    assert "Weights run from -1 to 3 times the mean." in page(solution)
    assert "weight 0" not in page(solution)


def test_pyplot_is_never_imported():
    code = f"import sys, maxentdsl; maxentdsl.load({str(EXAMPLES / 'die.med')!r}).solve()._repr_html_()"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'matplotlib.pyplot' not in sys.modules"], check=True)


def test_the_page_shows_the_params_as_they_were_set():
    text = page(maxentdsl.load(EXAMPLES / "die.med", params={"average": 2.25}).solve()._solved)
    assert "<td>average</td><td>2.25</td>" in text


PROBE = """<body><iframe width="{width}" height="800" srcdoc="{page}"></iframe><output></output><script>
onload = () => {{
  const page = frames[0].document, root = page.documentElement;
  document.querySelector("output").textContent = JSON.stringify({{
    title: page.title, text: page.body.innerText, images: [...page.images].map(each => each.naturalWidth),
    active: page.querySelectorAll("script, link, iframe, [onerror]").length,
    overflow: root.scrollWidth - root.clientWidth, fetched: frames[0].performance.getEntriesByType("resource").length,
  }});
}};
</script></body>"""


@pytest.mark.skipif(BROWSER is None, reason="no Chromium is installed")
def test_a_browser_shows_the_plots_and_takes_markup_for_text(tmp_path):
    (path := tmp_path / "probe.html").write_text(
        PROBE.format(width=400, page=html.escape(page(marked_up()))), "utf-8-sig"
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [BROWSER, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", path.as_uri()]
    document = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    seen = json.loads(html.unescape(re.search("<output>(.*)</output>", document)[1]))
    assert (seen["title"], seen["active"], seen["fetched"], seen["overflow"]) == ("Solution", 0, 0, 0)
    assert len(seen["images"]) == 2
    assert all(seen["images"])
    for text in [*MARKUP[:3], "# </pre><script>document.title = 2</script>"]:
        assert text in seen["text"]
