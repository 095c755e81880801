#!/usr/bin/env bash
# Trains a small robust model on embedded data, attacks it, and says what to run next.
source "$(dirname "$0")/environment.sh" ""

python -m tfadvmeta.train --preset=quickstart
python -m tfadvmeta.evaluate --model=runs/quickstart --episodes=20 --queries=5 --output=runs/quickstart.json

cat <<'NEXT'

Next, from the repository's folder:
  source .venv/bin/activate
  tensorboard --logdir=runs                                                    # the training curves
  tfadvmeta evaluate --model=runs/quickstart --report=report.html    # the attacks, in pictures
  tfadvmeta export --model=runs/quickstart --output=runs/saved       # a SavedModel
  tfadvmeta train --dataset=YOUR_CLASS_FOLDERS --run_dir=runs/mine   # your own images
NEXT
