# Sourced by the other scripts: enters the repository and activates .venv, which it sets up where needed.
# The first argument names the extras to install, such as "[dev]".
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
source .venv/bin/activate
stamp=".venv/installed$1"
if ! cmp -s setup.cfg "$stamp"; then
    echo "Installing tfadvmeta$1 into .venv ..."
    python -m pip install --quiet --editable ".$1"
    cp setup.cfg "$stamp"
fi
