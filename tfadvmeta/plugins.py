"""What a plugin uses to register its terms, methods, heads and encoders. See docs/how_to/add_a_method.md."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from tfadvmeta import runtime

runtime.start()

from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import MetricLearner
from tfadvmeta.learners.config import BACKBONES, HEADS
from tfadvmeta.objectives.methods import METHODS, Method
from tfadvmeta.objectives.terms import TERMS, Term

__all__ = ["MetricLearner", "encoder", "head", "method", "term"]


def term(function: Callable[..., Any] | None = None, /, *, name: str | None = None, **needs: bool) -> Any:
    """Decorates a function from a view to one value for each query. `needs` are the other fields of `Term`."""
    if function is None:
        return functools.partial(term, name=name, **needs)
    TERMS[_name_of(function, name)] = Term(function, **needs)
    return function


def method(name: str, terms: Mapping[str, float], *, like: str | None = None, **settings: Any) -> None:
    """Registers the weighted sum of `terms`, or the method `like` with them added. `settings` are `Method`'s fields."""
    if like is not None and like not in METHODS:
        raise UserError(f"like={like!r}: choose from {', '.join(METHODS)}")
    base = METHODS[like] if like else Method({})
    new = dataclasses.replace(base, terms={**base.terms, **terms}, **settings)
    if new.batches not in ("episodes", "labelled"):
        raise UserError('a new method trains with labels, so its batches are "episodes" or "labelled"')
    for each, weight in terms.items():
        if each not in TERMS:
            raise UserError(f"no term is called {each!r}; register it before the method")
        if not (isinstance(weight, int | float) and 0 <= weight < math.inf):
            raise UserError(f"the weight of {each} must be a number of 0 or more, not {weight!r}")
    METHODS[name] = new


def head(learner: type[MetricLearner] | None = None, /, *, name: str | None = None) -> Any:
    """Decorates a `MetricLearner`, for `--learner` and `--head`. The class `NearestMean` is called nearest_mean."""
    if learner is None:
        return functools.partial(head, name=name)
    if not (isinstance(learner, type) and issubclass(learner, MetricLearner)) or learner.__abstractmethods__:
        raise UserError("a head is a subclass of plugins.MetricLearner that defines fit_head and head_logits")
    HEADS[_name_of(learner, name)] = learner
    return learner


def encoder(function: Callable[..., Any] | None = None, /, *, name: str | None = None) -> Any:
    """Decorates a function from the image's side and `--width` to a new Keras model, for `--backbone`."""
    if function is None:
        return functools.partial(encoder, name=name)
    BACKBONES[_name_of(function, name)] = function
    return function


def _name_of(decorated: Any, name: str | None) -> str:
    if not callable(decorated):
        raise UserError(f"expected a function or class to decorate; give a name as name={decorated!r}")
    return name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", decorated.__name__).lower()
