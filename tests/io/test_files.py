import fsspec
import pytest

from feedline.io.files import expand, file_size, open_file

NAMES = ["b.rec", "a.rec", "odd[1].txt", "odd1.txt", "sub.rec/deep/c.rec"]


@pytest.fixture(params=["", "file://", "memory://", "simplecache::memory://"])
def folder(request, tmp_path):
    folder = f"{request.param}{tmp_path}"
    for name in NAMES:
        with fsspec.open(f"{folder.removeprefix('simplecache::')}/{name}", "wb", expand=False) as file:
            file.write(name.encode())
    return folder


def test_globs_give_sorted_files_that_open(folder):
    assert expand(f"{folder}/*.rec") == [f"{folder}/a.rec", f"{folder}/b.rec"]
    paths = expand(f"{folder}/**/*.rec")
    assert len(paths) == 3
    with open_file(paths[2]) as file:
        assert file.read() == b"sub.rec/deep/c.rec"
    assert file_size(paths[0]) == 5


def test_an_existing_name_is_not_a_glob(folder):
    assert expand(f"{folder}/odd[1].txt") == [f"{folder}/odd[1].txt"]


@pytest.mark.parametrize("name", ["*.none", "missing", "sub.*"])
def test_no_match_is_an_error(folder, name):
    with pytest.raises(FileNotFoundError) as raised:
        expand(f"{folder}/{name}")
    assert f"{folder}/{name}" in str(raised.value)


def test_a_folder_is_an_error(folder):
    with pytest.raises(IsADirectoryError, match="is a folder"):
        expand(f"{folder}/sub.rec")


def test_takes_a_path_object(tmp_path):
    (tmp_path / "a").touch()
    assert expand(tmp_path / "*") == [str(tmp_path / "a")]
