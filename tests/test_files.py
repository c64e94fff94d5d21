import zipfile

import pytest

from advisor_rl import files
from advisor_rl.errors import InputError


@pytest.fixture
def archive(tmp_path):
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as out:
        out.writestr("zeros", bytes(100_000))
    return path


def test_only_a_tilde_that_names_a_home_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert files.user_path("~/data.csv") == tmp_path / "data.csv"
    assert files.user_path("~data.csv").name == "~data.csv"


def test_the_head_shows_what_a_file_is(archive):
    assert files.read_head(archive).startswith(files.ZIP_MAGIC)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull")],
)
def test_a_file_without_content_is_refused(tmp_path, content, message):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(InputError, match=message):
        files.read_head(tmp_path / "f")


@pytest.mark.parametrize(
    ("name", "message"), [("absent", "does not exist"), (".", "a folder"), ("x" * 999, "the path")]
)
def test_a_path_that_is_no_file_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        files.read_head(tmp_path / name)


def test_a_cut_off_archive_is_refused(archive):
    archive.write_bytes(archive.read_bytes()[:-30])
    with pytest.raises(InputError, match="cut off"), files.open_zip(archive):
        pass


def test_an_archive_opens_only_within_the_limit(archive, monkeypatch):
    with files.open_zip(archive) as opened:
        assert len(opened.read("zeros")) == 100_000
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 99_999)
    with pytest.raises(InputError, match="past the limit"), files.open_zip(archive):
        pass


def test_parsing_rewords_only_low_level_errors():
    with pytest.raises(InputError, match="f is cut off or damaged"), files.parsing("f", "JSON"):
        raise KeyError("x")
    with pytest.raises(InputError, match=r"^ours$"), files.parsing("f", "JSON"):
        raise InputError("ours")
