"""Measures a model's accuracy on clean and on attacked images.

tfadvmeta evaluate --support=photos [--dataset=test_photos] --report=report.html
tfadvmeta evaluate --model=RUN --dataset=cub --data_dir=DIR --epsilon=8/255 --output=result.json
tfadvmeta evaluate --model=FINETUNED --images=1000 --attack=autoattack
tfadvmeta evaluate --model=SWEEP --shots=1,5

The same command resumes an interrupted evaluation.
"""

import sys
from collections.abc import Sequence

from tfadvmeta.cli import command
from tfadvmeta.cli.paths import require_paths
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.robustness.verdicts import require_robust
from tfadvmeta.reports.terminal import format_result
from tfadvmeta.sweeps.plan import EvaluationPlan, plan_evaluation


def _read(arguments: Sequence[str]) -> EvaluationPlan:
    return plan_evaluation(command.read_flags(EvaluateConfig, arguments))


def _evaluate(plan: EvaluationPlan) -> None:
    config = plan.configs[0]
    if not config.support:
        config.require("model")
    require_paths(model=config.model, support=config.support, datasets=config.dataset_names(), data_dir=config.data_dir)
    from tfadvmeta import api, cluster
    from tfadvmeta.sweeps.evaluation import evaluate_sweep, is_sweep

    if is_sweep(config.model):
        evaluate_sweep(plan.configs, lambda run, result: print(f"{run}\n{format_result(result)}\n", flush=True))
        return
    results = []
    for each in plan.configs:
        results.append(api.evaluate(config=each.replace(require_robust=None)))  # A failure is printed too.
        if cluster.join().is_chief:
            print(format_result(results[-1]) + "\n" * plan.has_lists)
    for result in results:
        require_robust(result, config.require_robust)


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(EvaluateConfig, _evaluate, __doc__, arguments, read=_read)


if __name__ == "__main__":
    sys.exit(main())
