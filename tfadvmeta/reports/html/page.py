"""Renders a result as one HTML page that needs no network and no scripts."""

from typing import Any

import jinja2
from markupsafe import Markup, escape

from tfadvmeta.common.files import public_name
from tfadvmeta.common.text import printable
from tfadvmeta.evaluation.result import Result, is_ordinary
from tfadvmeta.evaluation.robustness.skipped_checks import skipped_checks
from tfadvmeta.evaluation.robustness.verdicts import marked
from tfadvmeta.reports import wording
from tfadvmeta.reports.html import advice, pictures
from tfadvmeta.reports.html.verdict import judge, main_index
from tfadvmeta.reports.terminal import corruption_table


def _visible(value: Any) -> Any:
    # A macro's output is already markup, a subclass of str, and has to stay so.
    return printable(value) if type(value) is str else value


def _unbroken(text: str) -> Markup:
    """Keeps "ε = 8/255" on one line."""
    return escape(printable(text)).replace("ε = ", "ε\xa0=\xa0")


def render_page(result: Result) -> str:
    result = marked(result)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tfadvmeta.reports.html"),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        accuracy=wording.format_accuracy, epsilon=wording.format_epsilon, percent=wording.percent
    )
    environment.filters.update(public=public_name, unbroken=_unbroken)
    environment.globals.update(advice=advice, pictures=pictures, wording=wording)
    environment.globals.update(
        corruption_table=corruption_table, is_ordinary=is_ordinary, skipped_checks=skipped_checks
    )
    return environment.get_template("page.html").render(result=result, verdict=judge(result), main=main_index(result))
