import re
from pathlib import Path

import tfadvmeta


def test_only_one_module_reaches_into_tensorflow_and_keras():
    package, private = Path(tfadvmeta.__file__).parent, r"tensorflow\.(python|compiler)|keras\.src|__internal__"
    found = [file for file in package.rglob("*.py") if re.search(private, file.read_text(encoding="utf-8"))]
    assert found == [package / "common" / "private_api.py"]
