#!/usr/bin/env bash
# Runs the tests. Arguments go to pytest: "-m slow" picks the slow tier, which installs PyTorch and JAX too.
source "$(dirname "$0")/environment.sh" "$([[ "$*" == *"-m slow"* ]] && echo "[ci]" || echo "[dev]")"

# Tracing, the tests' main cost, uses one core. A file stays on one worker so that its fixtures are built once.
python -m pytest --quiet --numprocesses=2 --dist=loadfile "$@"
