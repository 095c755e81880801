import re
from html.parser import HTMLParser

import pytest
from reports.built_results import CLEAN, EPSILON, ROBUST, analysis, dataset, result

from tfadvmeta.reports.html.page import render_page
from tfadvmeta.reports.html.verdict import judge
from tfadvmeta.reports.wording import format_range

NONE_LEFT = {EPSILON: (0.0,) * 4}


class Page(HTMLParser):
    def __init__(self, content):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(render_page(content))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("settings", "tone", "headline"),
    [
        ({}, "good", "Most right answers survive strong attacks at ε = 8/255"),
        ({"robust": {EPSILON: (0.3,) * 4}}, "doubtful", "Partly robust at ε = 8/255: 40%"),
        ({"robust": {EPSILON: (0.15,) * 4}}, "bad", "Little robustness"),
        ({"robust": NONE_LEFT}, "bad", "Not robust"),
        ({"robust": NONE_LEFT, "attack": "fgsm", "warnings": ["gradient_masking"]}, "bad", "Not robust"),
        ({"robust": {}, "warnings": ["class_overlap"]}, "doubtful", "Robustness was not tested (1 warning below)"),
        ({"attack": "pgd"}, "doubtful", "Robustness is not established"),
        ({"attack": "square"}, "doubtful", "Robustness is not established"),
        ({"warnings": ["random_outputs"]}, "doubtful", "Do not take these figures at face value"),
        ({"robust": {EPSILON: CLEAN}, "warnings": ["collapsed"]}, "bad", "The model has collapsed"),
        ({"robust": {}, "attack": "none"}, "doubtful", "Robustness was not tested"),
        ({"robust": {0.0: CLEAN}}, "doubtful", "Robustness was not tested"),
        ({"robust": {EPSILON: ROBUST, 1.0: (0.0,) * 4}}, "good", "Most right answers survive"),
        ({"robust": {0.001: ROBUST, 0.01: (0.0,) * 4}}, "bad", "Not robust at ε = 0.01"),
    ],
)
def test_the_verdict(settings, tone, headline):
    verdict = judge(result(**settings))
    assert (verdict.tone, verdict.headline[: len(headline)]) == (tone, headline)


def test_a_robust_accuracy_comes_with_its_attack_epsilon_interval_and_clean_accuracy():
    content = result(note="5 of 50 classes")
    verdict = judge(content)
    interval = format_range(content["robust"][0])
    for words in ("75.00%", "“worst”", "L-infinity", f"45.00% ({interval}) at ε = 8/255"):
        assert words in verdict.findings[0]
    assert "5 of 50 classes" in verdict.limits[0]


def test_an_average_does_not_hide_a_broken_data_set():
    content = result("a", dataset(robust={EPSILON: CLEAN}), dataset("cars", robust={EPSILON: (0.05,) * 4}))
    verdict = judge(content)
    assert verdict.tone == "doubtful"
    assert "worst on cars: 5.00%" in verdict.findings[1]
    assert re.search(r"Average 75.00 \(\S+ to \S+\) 40.00 \(\S+ to ", Page(content).text)


def test_the_verdict_says_when_the_attacks_were_not_checked_or_skipped():
    skipped = [{"name": "fab-t", "reason": "it is for L-infinity"}]
    text = Page(result("a", dataset() | {"checks": [], "skipped_attacks": skipped})).text
    assert "did not run" in text
    assert "could not run: fab-t" in text
    assert "Skipped: it is for L-infinity" in text


def test_the_page_is_self_contained_and_leads_with_the_verdict():
    page = Page(result("a", dataset(warnings=["gradient_masking"]) | {"analysis": analysis()}))
    sources = [value for name, value in page.attributes if name in ("src", "href")]
    assert len(sources) == 7  # four charts and one row of the gallery
    assert all(source.startswith("data:image/") for source in sources)
    assert not {"script", "link"} & set(page.tags)
    order = ["face value", "Something is wrong", "up to 8 of their 255 levels", "taken for wren", "What to do next"]
    order += ["pgd alone 75.00", "extended after those above 45.00", "Failed: a"]
    order += ["wren2080.00", "sturdy2070.00", "Accuracy against ε", "What was measured", "Loss surfaces"]
    places = [page.text.index(words) for words in order]
    assert places == sorted(places)


def test_one_episode_without_an_attack_or_analysis_makes_a_page():
    text = Page(result(clean=[0.5], robust={}, attack="none")).text
    assert "50.00% (no interval)" in text
    assert "--analysis" in text


def test_names_stay_text():
    def page(name):
        named = dataset(name, class_name=name, note=name, data_fingerprint="0")
        return Page(result(name, named | {"analysis": analysis(name)}))

    plain, odd = page("NAME"), page('<b>&_%"><script>$\\frac$ {{7*7}} 猫\x1b\u202e\ud800')
    shown = '<b>&_%"><script>$\\frac$ {{7*7}} 猫\\x1b\\u202e\\ud800'
    assert (odd.tags, odd.attributes) == (plain.tags, plain.attributes)
    assert odd.text == plain.text.replace("NAME", shown)
