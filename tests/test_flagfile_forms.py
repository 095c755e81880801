import pytest

from tfadvmeta.common.flagfiles import expand
from tfadvmeta.errors import UserError


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "a.cfg").write_bytes(text.encode(encoding))
    return list(expand([f"--flagfile={tmp_path / 'a.cfg'}"]))


@pytest.mark.parametrize("ending", ["", "  # why", " // why", " \\", "\t"])
@pytest.mark.parametrize("flag", ["--run_dir=my run", "--RUN_DIR = my run", "--run_dir 'my run'", "--run_dir=“my run”"])
def test_typed_forms_read_like_the_plain_one(tmp_path, flag, ending):
    text = f"\ufeff{flag}{ending}\r\n\r\n--quiet{ending}\r--note={ending}\n"
    assert read(tmp_path, text) == ["--run_dir=my run", "--quiet", "--note="]


@pytest.mark.parametrize("value", ["C:\\photos\\", "//server/share", "a#1", "4/255, 8/255", "Tom's"])
def test_values_keep_their_own_marks(tmp_path, value):
    assert read(tmp_path, f"--dataset={value}\n--dataset {value}") == [f"--dataset={value}"] * 2


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("My run\n--steps=1", "utf-8", "line 1: expected --name=value, found 'My run'"),
        ('--run_dir="my run', "utf-8", "line 1: .* an open quote"),
        ("--run_dir=run;;", "utf-8", "line 1: .* a stray separator"),
        ("--steps=1", "utf-16", "not UTF-8 text; save it as UTF-8"),
        ("--run_dir=café", "cp1252", "not UTF-8 text; save it as UTF-8"),
    ],
)
def test_faults_are_named(tmp_path, text, encoding, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text, encoding)
