"""The three whole jobs in examples/, on public data."""

import json
import re
import runpy
import sys
import zlib
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"
TOKENISER = "distilbert/distilbert-base-uncased"


@pytest.fixture(autouse=True)
def bounded_hub_timeout(monkeypatch):
    """A mirror may be set up with a timeout of years, and the hub's HTTP client overflows past 24 days."""
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", min(constants.HF_HUB_ETAG_TIMEOUT, 240))


def require_model(name, file):
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(name, file)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs an example as a script, and gives its names and what it printed."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__"), capsys.readouterr().out

    return run


def last_number(output):
    return float(re.findall(r"[\d.]+", output)[-1])


def test_fine_tuning_learns(run, shared_data, tmp_path):
    require_model("timm/resnet18.a1_in1k", "model.safetensors")
    with np.load(shared_data / "cifar10.npz") as data:
        images, labels, names = data["images"], data["labels"].ravel(), data["class_names"]
    for label in (0, 1, 6):
        (tmp_path / names[label]).mkdir()
        for number, image in enumerate(images[labels == label][:100]):
            Image.fromarray(image).save(tmp_path / names[label] / f"{number}.png")
    example, output = run(
        "finetune_folder.py", tmp_path, "--size=64", "--batch=16", "--epochs=2", "--device=cpu"
    )
    assert last_number(output) > 0.65

    for split, labels in ("train", (0, 1)), ("val", (6,)):
        (root := tmp_path / "splits" / split).mkdir(parents=True)
        for label in labels:
            (tmp_path / names[label]).rename(root / names[1 if label == 6 else label])
    classes, train, validation = example["splits"](tmp_path / "splits")
    assert (classes, len(train)) == ([names[0], names[1]], 200)
    assert [label for _, label in validation] == [1] * 100


def test_text_comes_once_in_buckets_with_the_tokenisers_own_ids(run, shared_data):
    from tokenizers import Tokenizer

    require_model(TOKENISER, "tokenizer.json")
    path = shared_data / "jsonl" / "gsm8k_test.jsonl"
    questions = [json.loads(line)["question"] for line in path.read_bytes().splitlines()]
    expected = [text.ids for text in Tokenizer.from_pretrained(TOKENISER).compile().encode_batch(questions)]
    job, output = run("text_buckets.py", path, "--column=question")
    assert output.startswith(f"{len(expected):,} texts, {sum(map(len, expected)):,} tokens")

    texts = []
    for batch in job["dataset"](path, "question", TOKENISER, pad_id=-1):
        ids, mask = batch["input_ids"], batch["attention_mask"] == 1
        assert ids.size <= job["TOKENS_IN_A_BATCH"] and (ids[~mask] == -1).all()
        assert len(set(np.digitize(mask.sum(1), job["BOUNDARIES"]))) == 1
        texts += [row[kept].tolist() for row, kept in zip(ids, mask)]
    assert sorted(texts) == sorted(expected)


def test_the_recommender_gets_each_row_once_and_learns(run, shared_data, tmp_path):
    gaps = pyarrow.csv.ConvertOptions(strings_can_be_null=True)
    table = pyarrow.csv.read_csv(shared_data / "csv" / "chicago_taxi.csv", convert_options=gaps)
    for part in range(2):
        pyarrow.parquet.write_table(
            table[2500 * part :][:2500], tmp_path / f"{part}.parquet", row_group_size=1000
        )
    job, output = run("recommender_parquet.py", tmp_path / "*.parquet")

    def ids_of(row):
        ids = [int(row[name] or 0) for name in job["IDS"]]
        ids += [zlib.crc32((row[name] or "").encode()) for name in job["TEXTS"]]
        return [value % job["BUCKETS"] + column * job["BUCKETS"] for column, value in enumerate(ids)]

    train, validation = job["datasets"](tmp_path / "*.parquet", 256)
    assert "vectorised" in train.explain()
    inputs, labels = zip(*train, *validation)
    sparse = np.concatenate([batch["sparse"] for batch in inputs])
    assert sorted(sparse.tolist()) == sorted(map(ids_of, table.to_pylist()))
    share = np.concatenate(labels).mean()
    loss_of_a_constant = -share * np.log(share) - (1 - share) * np.log(1 - share)
    assert last_number(output) < 0.7 * loss_of_a_constant
