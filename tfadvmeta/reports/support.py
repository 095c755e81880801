"""Formats what `--support` adds to the terminal's output: each class, the photos to look at, and a verdict."""

from collections.abc import Iterator, Sequence

from tfadvmeta.common.text import first_few
from tfadvmeta.evaluation.result import DatasetResult, Result
from tfadvmeta.evaluation.support_result import Mistake
from tfadvmeta.reports.html.verdict import judge
from tfadvmeta.reports.tables import Table, paragraph, terminal_table
from tfadvmeta.reports.wording import format_epsilon, percent


def format_support(result: Result) -> Iterator[str]:
    """Yields blocks of text, and none for a result without a support set."""
    if not (support := result["datasets"][0].get("support")):
        return
    yield from (terminal_table(_classes(dataset)) for dataset in result["datasets"])
    worst = [mistake for dataset in result["datasets"] for mistake in dataset["support"]["worst"]]
    lines = [
        f"A guess gets {percent(1 / len(support['classes']))}%. {support['choice']}".strip(),
        _listed("The surest wrong answers", worst),
        _listed("These support photos look mislabelled", support["suspects"]),
        f"Verdict: {judge(result).headline.replace('ε =', 'epsilon')}.",
    ]
    yield "\n".join(map(paragraph, filter(None, lines)))


def _classes(dataset: DatasetResult) -> Table:
    names, rows = dataset["support"]["classes"], []
    confusion = dict(zip(names, dataset["support"]["confusion"], strict=True))
    for row in sorted(dataset["per_class"], key=lambda row: (row["clean"], row["robust"])):
        wrong = {name: count for name, count in zip(names, confusion[row["name"]], strict=True) if name != row["name"]}
        rival = max(wrong, key=wrong.__getitem__)
        figures = map(percent, [row["clean"], *row["robust"]])
        rows.append([row["name"], str(row["queries"]), *figures, f"{rival} ({wrong[rival]})" if wrong[rival] else ""])
    attacked = [f"robust at {format_epsilon(robust['epsilon'])}" for robust in dataset["robust"]]
    return Table([f"class of {dataset['name']}", "photos", "clean", *attacked, "most often taken for"], rows)


def _listed(title: str, mistakes: Sequence[Mistake]) -> str:
    phrases = [f"{each['class_name']}/{each['file']} (taken for {each['taken_for']})" for each in mistakes]
    return f"{title}: {first_few(phrases, 3)}." if phrases else ""
