"""Makes a recommender's features from Parquet, and trains a small DLRM on them.

The rows are Chicago's taxi trips, and the label is whether the rider tipped over a fifth of the fare.
"""

import argparse
import zlib

import numpy as np
import torch
from torch import nn

import feedline as fl

NUMBERS = ["fare", "trip_miles", "trip_seconds"]
IDS = ["pickup_community_area", "dropoff_community_area", "trip_start_hour", "trip_start_day"]
TEXTS = ["payment_type", "company"]
BUCKETS = 1009  # embeddings for each column of ids or text
WIDTH = 8


def features(row):
    numbers = np.log1p(np.stack([row[name] for name in NUMBERS]))
    ids = [row[name] for name in IDS] + [np.int64(zlib.crc32(row[name].encode())) for name in TEXTS]
    # Each column has its own stretch of one table of embeddings.
    sparse = np.stack(ids) % BUCKETS + BUCKETS * np.arange(len(ids))
    return {"dense": numbers, "sparse": sparse}, (row["tips"] > 0.2 * row["fare"]).astype(np.float32)


def datasets(files, batch):
    """Batches for training and for validation."""
    rows = fl.ParquetDataset(
        files,
        [*NUMBERS, *IDS, *TEXTS, "tips"],
        dtypes=dict.fromkeys(NUMBERS, np.float32) | dict.fromkeys(IDS, np.int64),
        defaults=dict.fromkeys(NUMBERS + IDS, 0) | dict.fromkeys(TEXTS, ""),
    )
    train, validation = rows.with_options(fl.Options(seed=0)).split(0.8, 0.2)
    return train.shuffle().map(features).batch(batch), validation.map(features).batch(batch)


class Dlrm(nn.Module):
    def __init__(self):
        super().__init__()
        columns = len(IDS) + len(TEXTS)
        self.embeddings = nn.Embedding(columns * BUCKETS, WIDTH)
        nn.init.normal_(self.embeddings.weight, std=0.1)
        self.bottom = nn.Linear(len(NUMBERS), WIDTH)
        self.top = nn.Sequential(nn.Linear((columns + 1) ** 2, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, dense, sparse):
        vectors = torch.cat([self.bottom(dense)[:, None], self.embeddings(sparse)], 1)
        return self.top((vectors @ vectors.mT).flatten(1))[:, 0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", help="a Parquet file, a glob or a URL")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    train, validation = (part.to_torch() for part in datasets(options.files, options.batch))

    torch.manual_seed(0)
    model, loss = Dlrm(), nn.BCEWithLogitsLoss(reduction="none")
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for epoch in range(options.epochs):
        for inputs, labels in train:
            optimizer.zero_grad()
            loss(model(**inputs), labels).mean().backward()
            optimizer.step()
        with torch.no_grad():
            losses = torch.cat([loss(model(**inputs), labels) for inputs, labels in validation])
        print(f"epoch {epoch + 1}: validation loss {losses.mean():.3f}")


if __name__ == "__main__":
    main()
