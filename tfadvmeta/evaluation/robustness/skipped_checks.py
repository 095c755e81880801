"""Names the checks that a result lacks, and says why. Importing this does not import TensorFlow."""

from tfadvmeta.evaluation.result import DatasetResult

_OF_MODEL = ("probabilities", "random_outputs", "queries_interact", "collapsed", "nan_outputs")
_OF_GRADIENTS = ("zero_gradients", "nan_gradients")
_OF_ATTACKS = ("gradient_masking", "step_size_sensitive", "large_epsilon_survivors", "black_box_stronger")


def skipped_checks(dataset: DatasetResult) -> dict[str, str]:
    """Returns the reason for each code, as a phrase."""
    passed = {check["code"]: check["passed"] for check in dataset["checks"]}
    threat, attacked = dataset["protocol"]["threat"], any(row["epsilon"] for row in dataset["robust"])
    on_gradients = (*_OF_GRADIENTS, *_OF_ATTACKS, "not_converged")
    by_worst = threat["attack"] == "worst" and threat["target"] == "queries"
    # A code gets the first reason that applies.
    reasons = [
        (not attacked, on_gradients, "the figures were measured with no attack"),
        ("no_gradients" in passed, on_gradients, "the model gives no gradients"),
        (passed.get("wrong_gradient") is False, on_gradients, "the gradient is wrong"),
        (not by_worst, ["not_converged"], "it belongs to --attack=worst on the queries"),
        (threat["target"] == "support", _OF_ATTACKS, "it tries attacks on the queries, and the target is the support"),
        ("step_size_sensitive" not in passed, _OF_ATTACKS, "--nochecks was given"),
        (threat["norm"] != "linf", ["black_box_stronger"], "its search is implemented for L-infinity only"),
        (passed.get("random_outputs") is False, ["queries_interact", "black_box_stronger"], "the outputs are random"),
        (True, (*_OF_MODEL, *on_gradients), "there were too few queries to try it on"),
    ]
    skipped: dict[str, str] = {}
    for applies, codes, reason in reasons:
        skipped |= {code: reason for code in codes if applies and code not in passed and code not in skipped}
    return skipped
