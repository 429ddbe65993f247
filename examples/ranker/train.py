"""Trains a MovieLens ranker with TorchRec, and writes what serve.cpp needs.

Usage: train.py RATINGS FOLDER. RATINGS is the ratings.csv of MovieLens, by GroupLens (Harper and Konstan, 2015).

It exports the model, and then trains on. `traffic.safetensors` gets the rows that each later version changes, some
requests, and what TorchRec gives for each request at each version.
"""

import csv
import random
import sys
from collections import defaultdict
from pathlib import Path

import torch
import torchrec
from embshard.export import export
from safetensors.torch import save_file
from torchrec.modules.feature_processor_ import PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection

DIM, HISTORY, VERSIONS = 32, 20, 5
CANDIDATES = [1, 2, 7, 30, 120, 500]
# The user's features, which all candidates of a request share, and then the candidate's. serve.cpp has the same keys.
USER_KEYS, MOVIE_KEYS = ["user", "liked", "rated", "recent", "history"], ["movie", "fans"]
Bag = tuple[list[int], list[float]]


class Ratings:
    def __init__(self, path: str) -> None:
        with open(path, newline="", encoding="utf-8-sig") as file:
            rows = sorted(csv.DictReader(file), key=lambda row: int(row["timestamp"]))
        users: dict[str, int] = {}
        movies: dict[str, int] = {}
        self.by_user: dict[int, list[tuple[int, float]]] = defaultdict(list)
        self.fans: dict[int, list[int]] = defaultdict(list)
        for row in rows:
            user, movie = users.setdefault(row["userId"], len(users)), movies.setdefault(row["movieId"], len(movies))
            self.by_user[user].append((movie, float(row["rating"])))
            if float(row["rating"]) >= 4:
                self.fans[movie].append(user)
        self.users, self.movies = len(users), len(movies)

    def bags(self, user: int, seen: int, movie: int) -> dict[str, Bag]:
        """The features of a candidate, for a user who has given `seen` ratings."""
        past = self.by_user[user][max(0, seen - HISTORY) : seen][::-1]
        watched = [each for each, _ in past]
        ids = {
            "user": [user],
            "liked": [each for each, rating in past if rating >= 4],
            "recent": watched,
            "history": watched,
            "movie": [movie],
            "fans": [fan for fan in self.fans[movie][: HISTORY + 1] if fan != user][:HISTORY],
        }
        weighted = {"rated": (watched, [(rating - 3) / HISTORY for _, rating in past])}
        return {key: (listed, [1.0] * len(listed)) for key, listed in ids.items()} | weighted


def jagged(by_key: dict[str, list[Bag]]) -> dict[str, torch.Tensor]:
    bags = [bag for key in USER_KEYS + MOVIE_KEYS for bag in by_key[key]]
    return {
        "values": torch.tensor([each for ids, _ in bags for each in ids], dtype=torch.int64),
        "weights": torch.tensor([each for _, weights in bags for each in weights]),
        "lengths": torch.tensor([len(ids) for ids, _ in bags]),
    }


def keyed(samples: list[dict[str, Bag]]) -> torchrec.KeyedJaggedTensor:
    keys = USER_KEYS + MOVIE_KEYS
    return torchrec.KeyedJaggedTensor(keys, **jagged({key: [sample[key] for sample in samples] for key in keys}))


class Ranker(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, users: int, movies: int) -> None:
        super().__init__()
        bag, mean = torchrec.EmbeddingBagConfig, torchrec.PoolingType.MEAN
        self.plain = torchrec.EmbeddingBagCollection(
            [
                bag(users, DIM, "users", feature_names=["user", "fans"], pooling=mean),
                bag(movies, DIM, "movies", feature_names=["movie", "liked"], pooling=mean),
            ]
        )
        self.weighted = torchrec.EmbeddingBagCollection([bag(movies, DIM, "ratings", feature_names=["rated"])], True)
        self.by_position = FeatureProcessedEmbeddingBagCollection(
            torchrec.EmbeddingBagCollection([bag(movies, DIM, "recents", feature_names=["recent"])], True),
            PositionWeightedModuleCollection({"recent": HISTORY}),
        )
        self.sequences = torchrec.EmbeddingCollection(
            [torchrec.EmbeddingConfig(movies, DIM, "histories", feature_names=["history"])]
        )
        self.dense = torch.nn.Sequential(torch.nn.Linear(7 * DIM, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))

    def embed(self, batch: torchrec.KeyedJaggedTensor) -> tuple[torch.Tensor, torchrec.JaggedTensor]:
        """The part that embshard serves."""
        recent = batch.permute([batch.keys().index("recent")])
        pooled = [self.plain(batch).values(), self.weighted(batch).values(), self.by_position(recent).values()]
        return torch.cat(pooled, 1), self.sequences(batch)["history"]

    def forward(self, batch: torchrec.KeyedJaggedTensor) -> torch.Tensor:
        pooled, history = self.embed(batch)
        past, movie = history.to_padded_dense(HISTORY), pooled[:, 2 * DIM : 3 * DIM]
        attended = (torch.einsum("bhd,bd->bh", past, movie).softmax(1).unsqueeze(2) * past).sum(1)
        scores: torch.Tensor = self.dense(torch.cat([pooled, attended], 1)).squeeze(1)
        return scores

    def tables(self) -> dict[str, torch.Tensor]:
        state = self.state_dict()
        return {
            key.split(".")[-2]: state[key].clone() for key in state if ".embedding" in key and key.endswith(".weight")
        }


def train(model: Ranker, optimizer: torch.optim.Optimizer, data: Ratings, steps: int) -> float:
    """Learns whether a user will give a movie 4 stars or more, and returns the mean loss."""
    total = 0.0
    for _ in range(steps):
        events = [
            (user, random.randrange(len(data.by_user[user]))) for user in random.choices(range(data.users), k=256)
        ]
        scores = model(keyed([data.bags(user, seen, data.by_user[user][seen][0]) for user, seen in events]))
        labels = torch.tensor([float(data.by_user[user][seen][1] >= 4) for user, seen in events])
        loss = torch.nn.functional.binary_cross_entropy_with_logits(scores, labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        total += loss.item()
    return total / steps


def main(ratings: str, folder: Path) -> None:
    random.seed(0)
    torch.manual_seed(0)
    data = Ratings(ratings)
    model = Ranker(data.users, data.movies)
    optimizer = torch.optim.Adagrad(model.parameters(), 0.05)
    print("Loss:", *(f"{train(model, optimizer, data, 50):.3f}" for _ in range(4)))
    folder.mkdir(parents=True, exist_ok=True)
    export(model, str(folder / "model.safetensors"))

    traffic: dict[str, torch.Tensor] = {}
    requests = []
    for number, count in enumerate(CANDIDATES):
        user = random.randrange(data.users)
        samples = [
            data.bags(user, len(data.by_user[user]), movie) for movie in random.choices(range(data.movies), k=count)
        ]
        requests.append(samples)
        once = {key: [samples[0][key]] for key in USER_KEYS} | {
            key: [each[key] for each in samples] for key in MOVIE_KEYS
        }
        traffic |= {f"request.{number}.{name}": values for name, values in jagged(once).items()}

    # An update carries rows, so the position weights stay as they were exported.
    for name, parameter in model.named_parameters():
        parameter.requires_grad_("position_weights" not in name)
    for version in range(VERSIONS):
        if version != 0:
            before = model.tables()
            train(model, optimizer, data, 2)
            for table, rows in model.tables().items():
                changed = (rows != before[table]).any(1).nonzero().flatten()
                traffic |= {f"update.{version}.{table}.ids": changed, f"update.{version}.{table}.rows": rows[changed]}
        for number, samples in enumerate(requests):
            pooled, history = model.embed(keyed(samples))
            traffic[f"expected.{version}.{number}.pooled"] = pooled.detach()
            traffic[f"expected.{version}.{number}.sequences"] = history.values()[: history.lengths()[0]].detach()
    save_file({name: values.flatten().clone() for name, values in traffic.items()}, folder / "traffic.safetensors")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]))
