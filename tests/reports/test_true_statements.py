"""What the page, the verdict and the terminal say was tested is what was tested."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from evaluation.toys import SIZE, Linear, toy_images, write_images
from reports.built_results import CLEAN, EPSILON, compared, dataset, result
from reports.test_report_page import Page

from tfadvmeta import api
from tfadvmeta.evaluation.robustness.skipped_checks import skipped_checks
from tfadvmeta.evaluation.statistics.intervals import over_episodes
from tfadvmeta.reports.compare.layout import format_comparison
from tfadvmeta.reports.html.verdict import judge
from tfadvmeta.reports.loading import load_result
from tfadvmeta.reports.terminal import format_result

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def evaluate(tmp_path_factory):
    folder = write_images(tmp_path_factory.mktemp("photos"), dict(zip("abc", toy_images(3, 10), strict=True)))
    small = {"image_size": SIZE, "episodes": 2, "queries": 2, "epsilon": 0.01, "progress": False}
    return lambda **settings: api.evaluate(Linear(), dataset=folder, **small | settings)


def test_checks_that_did_not_run_are_shown_as_skipped(evaluate):
    content = evaluate(checks=False)
    text = Page(content).text
    assert "Checks: 10 passed, 0 failed, 3 skipped" in text
    for code in ("step_size_sensitive", "large_epsilon_survivors", "black_box_stronger"):
        assert f"{code}Skipped: --nochecks was given" in text and code in format_result(content)


@pytest.mark.parametrize(
    ("settings", "code", "reason"),
    [
        ({"attack": "none"}, "gradient_masking", "no attack"),
        ({"epsilon": 0}, "not_converged", "no attack"),
        ({"attack": "fgsm", "norm": "l2", "epsilon": 0.1}, "black_box_stronger", "L-infinity only"),
        ({"attack": "fgsm", "epsilon": 0.5}, "black_box_stronger", "too few queries"),
        ({"attack": "fgsm", "target": "support"}, "step_size_sensitive", "target is the support"),
        ({"attack": "none", "episodes": 1, "ways": 2, "queries": 1}, "collapsed", "too few queries"),
    ],
)
def test_a_check_that_could_not_fail_has_not_passed(evaluate, settings, code, reason):
    (found,) = evaluate(**settings)["datasets"]
    assert reason in skipped_checks(found)[code]
    ran = [check for check in found["checks"] if check["code"] != "wrong_gradient"]  # only foreign models have it
    assert len(ran) + len(skipped_checks(found)) == 12


def test_a_class_counts_the_images_that_were_tested(evaluate):
    content = evaluate(attack="none", episodes=1)
    assert [(row["tested_images"], row["images"]) for row in content["datasets"][0]["per_class"]] == [(2, 10)] * 3
    assert "Images tested" in Page(content).text and Page(content).text.count("2 of 10") == 3
    for text in (Page(content).text, format_result(content)):
        assert "One episode gives no interval" in text and "95%" not in text


def test_every_printed_interval_is_a_range_of_possible_values():
    high = result("a", clean=(1, 0.9), robust={EPSILON: (1, 0.9)})
    rows = compared(high, result("b", clean=(0.1, 0), robust={EPSILON: (0.1, 0)}))
    tables = [format_comparison(rows, name).replace("$-$", "-") for name in ("terminal", "markdown", "latex")]
    for least, text in [(0, format_result(high)), (0, Page(high).text), *((-100, table) for table in tables)]:
        ranges = np.array(re.findall(r"(\S+\.\d\d)%? \((\S+) to (\S+?)\)", text), float)
        assert "±" not in text and len(ranges) >= 2 and least <= ranges.min() and ranges.max() <= 100
        assert (np.diff(ranges[:, [1, 0, 2]]) >= 0).all()


@pytest.mark.parametrize(
    ("clean", "robust", "headline"),
    [
        ((0.9, 0.7), (0.8, 0.5), "Too few episodes to tell"),
        ((0.9,), (0.8,), "Too few episodes to tell"),
        ((0.0, 0.0), (0.0, 0.0), "The model gets no clean image right"),
    ],
)
def test_the_verdict_claims_no_more_than_was_measured(clean, robust, headline):
    assert judge(result(clean=clean, robust={EPSILON: robust})).headline.startswith(headline)


def test_checks_on_one_data_set_do_not_vouch_for_another():
    content = result("a", dataset(), dataset("cars", robust={EPSILON: CLEAN}) | {"checks": []})
    assert any("did not run" in limit for limit in judge(content).limits)


def test_a_result_of_format_1_gets_an_interval_that_covers():
    content = load_result(STORED / "format1" / "result.json")
    assert content["clean"] == over_episodes([1 / 2, 1 / 3], 3, 2) and content["clean"]["high"] > 0.99
    assert "narrow" not in Page(content).text + api.compare(STORED / "format1" / "result.json")


def test_a_result_of_format_2_gets_intervals_and_counts_anew_and_hides_its_untested_gallery():
    path = STORED / "format2" / "result_with_analysis.json"
    then, now = json.loads(path.read_text(encoding="utf-8")), load_result(path)
    folder, benchmark = now["datasets"]
    assert sum(row["tested_images"] for row in folder["per_class"]) == len(np.unique(folder["per_query"]["queries"]))
    assert (
        now["clean"]["accuracy"] == then["clean"]["accuracy"] and 0 <= now["clean"]["low"] < now["clean"]["high"] <= 1
    )
    assert benchmark["clean"] == over_episodes(benchmark["per_episode"]["clean"], 3, 2)
    start = benchmark["analysis"]["accuracy_curve"]["points"][0]
    assert start == pytest.approx({"epsilon": 0, **benchmark["clean"]})
    assert "Not shown: an earlier release" in Page(now).text and "still right" not in Page(now).text
