"""Trains the ranker of train.py briefly, swaps its tables for embshard's under a budget, and compares.

Usage: swap_tables.py RATINGS, the ratings.csv of MovieLens, by GroupLens (Harper and Konstan, 2015).
"""

import random
import sys
import tempfile

import embshard.torch
import torch
from train import Ranker, Ratings, keyed, train

RAM = 1 << 20


def bytes_of_tables(model: Ranker) -> int:
    return sum(rows.nbytes for name, rows in model.named_parameters() if ".embedding" in name)


def main(ratings: str, folder: str) -> None:
    random.seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The model is too small to gain from more.
    data = Ratings(ratings)
    model = Ranker(data.users, data.movies)
    train(model, torch.optim.Adagrad(model.parameters(), 0.05), data, 20)
    table_bytes = bytes_of_tables(model)
    users = range(data.users)
    batch = keyed([data.bags(user, len(data.by_user[user]), random.randrange(data.movies)) for user in users])
    (pooled, history), scores = model.embed(batch), model(batch)

    embshard.torch.swap(model, folder, ram=RAM)

    our_pooled, our_history = model.embed(batch)
    assert table_bytes > RAM and bytes_of_tables(model) == 0
    assert our_history.values().equal(history.values()) and our_history.lengths().equal(history.lengths())
    torch.testing.assert_close(our_pooled, pooled)
    torch.testing.assert_close(model(batch), scores)
    print(model.plain.tables)
    print(f"With {RAM:,} bytes for tables of {table_bytes:,}, the sequences have the same bits,", end=" ")
    print(f"and the pooled values differ by at most {(our_pooled - pooled).abs().max():.1e}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        main(sys.argv[1], scratch)
