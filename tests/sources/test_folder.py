import os

import pytest
from sources.support import outcomes, rows, saved

import feedline as fl

PICTURES = ["cat/2.jpg", "cat/10.JPG", "cat/old/1.png", "cat/z.webp", "Dog/é 1.jpeg", "eel/a/b/1.bmp"]
STRAYS = [
    ".DS_Store",
    "labels.csv",
    "cat/.DS_Store",
    "cat/Thumbs.db",
    "cat/._2.jpg",
    ".ipynb_checkpoints/1.jpg",
]


def fill(root, names):
    for name in names:
        saved(root / name, name)
    return root


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_order_and_labels_are_torchvisions_and_strays_are_left_out(tmp_path, scheme):
    from torchvision.datasets import ImageFolder

    theirs = ImageFolder(fill(tmp_path, PICTURES))
    expected = [[os.path.relpath(path, tmp_path).encode(), label] for path, label in theirs.samples]
    dataset = fl.ImageFolderDataset(f"{scheme}{fill(tmp_path, [*STRAYS, '__MACOSX/cat/1.jpg'])}")
    assert (rows(dataset), dataset.classes, len(dataset)) == (expected, theirs.classes, 6)
    assert sorted(rows(dataset.shuffle())) == sorted(expected)


def test_classes_are_shared_between_splits(tmp_path):
    train = fl.ImageFolderDataset(fill(tmp_path / "train", PICTURES))
    test = fl.ImageFolderDataset(fill(tmp_path / "test", ["eel/1.jpg"]), classes=train.classes)
    assert rows(test) == [[b"eel/1.jpg", 2]]
    with pytest.raises(ValueError, match=r"not in classes=: \['Dog', 'cat'\]"):
        fl.ImageFolderDataset(tmp_path / "train", classes=["eel"])


@pytest.mark.parametrize(
    "names",
    [
        ["train/cat/1.jpg", "train/dog/1.jpg", "val/cat/2.jpg"],
        ["Train/cat/1.jpg", "Train/dog/1.jpg", "test/1.jpg", "annotations/all.json"],
        ["train/cat/1.jpg", "train/dog/1.jpg"],
    ],
)
def test_splits_are_not_taken_for_classes(tmp_path, names):
    fill(tmp_path, names)
    with pytest.raises(ValueError, match=f"holds the splits .* such as {tmp_path}/[tT]rain,"):
        fl.ImageFolderDataset(tmp_path)
    classes = sorted(os.listdir(tmp_path))
    assert fl.ImageFolderDataset(tmp_path, classes=classes).classes == classes


@pytest.mark.parametrize("names", [["train/1.jpg", "test/1.jpg"], ["train/steam/1.jpg", "bus/city/1.jpg"]])
def test_a_class_may_have_the_name_of_a_split(tmp_path, names):
    fill(tmp_path, names)
    assert fl.ImageFolderDataset(tmp_path).classes == sorted(os.listdir(tmp_path))


def test_a_set_of_classes_is_sorted(tmp_path):
    dataset = fl.ImageFolderDataset(fill(tmp_path, ["c/1.jpg"]), classes=set("abcdefghij"))
    assert (dataset.classes, rows(dataset)) == (list("abcdefghij"), [[b"c/1.jpg", 2]])


def test_other_extensions(tmp_path):
    assert rows(fl.ImageFolderDataset(fill(tmp_path, ["a/1.npy", "a/2.jpg"]), extensions=[".NPY"])) == [
        [b"a/1.npy", 0]
    ]


def test_images_outside_class_folders_are_an_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="one folder for each class"):
        fl.ImageFolderDataset(fill(tmp_path, ["1.jpg"]))


def test_links(tmp_path):
    root = fill(tmp_path / "root", ["a/1.jpg"])
    (root / "b").symlink_to(fill(tmp_path / "elsewhere", ["2.jpg"]))
    (root / "a" / "loop").symlink_to(root)
    (root / "a" / "broken.jpg").symlink_to(tmp_path / "gone")
    first, broken, last = outcomes(fl.ImageFolderDataset(root))
    assert (first, last, broken.filename) == ([b"a/1.jpg", 0], [b"2.jpg", 1], str(root / "a" / "broken.jpg"))


def test_an_error_further_down_names_the_file(tmp_path):
    path = saved(tmp_path / "a" / "empty.jpg", b"")
    [error] = outcomes(fl.ImageFolderDataset(tmp_path).map(lambda data, _: fl.image.decode(data)))
    assert error.path == path


def test_resumes(tmp_path):
    iterator = iter(fl.ImageFolderDataset(fill(tmp_path, PICTURES)).shuffle(seed=1).repeat(2))
    next(iterator)
    resumed = iter(fl.ImageFolderDataset(tmp_path).shuffle(seed=1).repeat(2))
    resumed.load_state_dict(iterator.state_dict())
    rest = rows(iterator)
    assert (rows(resumed), len(rest)) == (rest, 11)
