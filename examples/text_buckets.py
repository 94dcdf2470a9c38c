"""Tokenises JSONL with a Hugging Face tokeniser, and batches texts of similar length together."""

import argparse

import numpy as np
from tokenizers import Tokenizer, Truncation

import feedline as fl

BOUNDARIES = [32, 48, 64, 96, 128, 256]
LONGEST = 512
TOKENS_IN_A_BATCH = 4096


def dataset(files, column, model, pad_id):
    """Batches of `input_ids` and `attention_mask`, each padded to its longest text."""
    settings = Tokenizer.from_pretrained(model)
    settings.padding, settings.truncation = None, Truncation(LONGEST)
    tokenizer = settings.compile()

    def tokenise(row):
        ids = np.array(tokenizer.encode(row[column]).ids, np.int64)
        return {"input_ids": ids, "attention_mask": np.ones_like(ids)}

    return (
        fl.JsonlDataset(files, [column])
        .shuffle(seed=0)
        # Feedline cannot see into the tokeniser, so this says that its calls are independent.
        .map(tokenise, num_parallel_calls=fl.AUTOTUNE)
        .bucket_by_sequence_length(
            lambda text: len(text["input_ids"]),
            BOUNDARIES,
            [TOKENS_IN_A_BATCH // length for length in [*BOUNDARIES, LONGEST]],
            padding_values={"input_ids": pad_id, "attention_mask": 0},
        )
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", help="an uncompressed JSONL file, or a glob")
    parser.add_argument("--column", default="text")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--pad-id", type=int, default=0)
    options = parser.parse_args()

    texts = tokens = cells = 0
    for batch in dataset(options.files, options.column, options.model, options.pad_id):
        mask = batch["attention_mask"]
        texts, tokens, cells = texts + len(mask), tokens + mask.sum(), cells + mask.size
    print(f"{texts:,} texts, {tokens:,} tokens, {1 - tokens / cells:.0%} padding")


if __name__ == "__main__":
    main()
