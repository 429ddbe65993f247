"""Trains a MovieLens ranker with TorchRec, and publishes its tables while it goes on training.

Usage: train.py RATINGS FOLDER | serve_ranker. RATINGS is the ratings.csv of MovieLens, by GroupLens (Harper and
Konstan, 2015).

It prints the path of the model, and then that of each delta. So that the server can check itself, FOLDER also gets some
requests, and TorchRec's answers to them at each version.
"""

import csv
import random
import sys
from collections import defaultdict
from pathlib import Path

import torch
import torchrec
from embshard.export import Publisher
from safetensors.torch import save_file
from torchrec.modules.feature_processor_ import PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.modules.mc_embedding_modules import ManagedCollisionEmbeddingBagCollection
from torchrec.modules.mc_modules import LRU_EvictionPolicy, ManagedCollisionCollection, MCHManagedCollisionModule

DIM, HISTORY, DELTAS = 32, 20, 5
MOVIE_ROWS = 3000  # Far fewer than there are movies, so that they compete for rows.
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
        self.raw_ids = [int(movie) for movie in movies]

    def bags(self, user: int, seen: int, movie: int) -> dict[str, Bag]:
        """The features of a candidate, for a user who has given `seen` ratings."""
        past = self.by_user[user][max(0, seen - HISTORY) : seen][::-1]
        watched = [each for each, _ in past]
        ids = {
            "user": [user],
            "liked": [self.raw_ids[each] for each, rating in past if rating >= 4],
            "recent": watched,
            "history": watched,
            "movie": [self.raw_ids[movie]],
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


def only(batch: torchrec.KeyedJaggedTensor, *keys: str) -> torchrec.KeyedJaggedTensor:
    return batch.permute([batch.keys().index(key) for key in keys])


class Ranker(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, users: int, movies: int) -> None:
        super().__init__()
        bag, mean = torchrec.EmbeddingBagConfig, torchrec.PoolingType.MEAN
        self.plain = torchrec.EmbeddingBagCollection(
            [bag(users, DIM, "users", feature_names=["user", "fans"], pooling=mean)]
        )
        # This table takes MovieLens's own ids. Every other step, it gives the rows of idle movies to new ones.
        by_raw_id = [bag(MOVIE_ROWS, DIM, "movies", feature_names=["movie", "liked"], pooling=mean)]
        id_map = MCHManagedCollisionModule(MOVIE_ROWS, torch.device("cpu"), LRU_EvictionPolicy(), eviction_interval=2)
        self.managed = ManagedCollisionEmbeddingBagCollection(
            torchrec.EmbeddingBagCollection(by_raw_id), ManagedCollisionCollection({"movies": id_map}, by_raw_id)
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
        pooled = [
            self.plain(batch),
            self.managed(only(batch, "movie", "liked"))[0],
            self.weighted(batch),
            self.by_position(only(batch, "recent")),
        ]
        return torch.cat([each.values() for each in pooled], 1), self.sequences(batch)["history"]

    def forward(self, batch: torchrec.KeyedJaggedTensor) -> torch.Tensor:
        pooled, history = self.embed(batch)
        past, movie = history.to_padded_dense(HISTORY), pooled[:, 2 * DIM : 3 * DIM]
        attended = (torch.einsum("bhd,bd->bh", past, movie).softmax(1).unsqueeze(2) * past).sum(1)
        scores: torch.Tensor = self.dense(torch.cat([pooled, attended], 1)).squeeze(1)
        return scores

    def admitted(self) -> set[int]:
        """The movies that have a row of their own. All others share one."""
        (ids,) = (ids for name, ids in self.state_dict().items() if name.endswith("_mch_sorted_raw_ids"))
        return set(ids.tolist())


def train(model: Ranker, optimizer: torch.optim.Optimizer, data: Ratings, steps: int) -> float:
    """Learns whether a user will give a movie 4 stars or more, and returns the mean loss."""
    total = 0.0
    model.train()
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
    model.eval()  # Lookups now admit no ids, as in the server.
    return total / steps


def save(tensors: dict[str, torch.Tensor], path: Path) -> None:
    save_file({name: values.detach().flatten().clone() for name, values in tensors.items()}, path)


def make_requests(data: Ratings, path: Path) -> list[torchrec.KeyedJaggedTensor]:
    """Each is one user with some candidates. The server's copy has the user's features only once."""
    requests = []
    saved: dict[str, torch.Tensor] = {}
    for number, count in enumerate(CANDIDATES):
        user = random.randrange(data.users)
        movies = random.choices(range(data.movies), k=count)
        samples = [data.bags(user, len(data.by_user[user]), movie) for movie in movies]
        requests.append(keyed(samples))
        once = {key: [each[key] for each in (samples[:1] if key in USER_KEYS else samples)] for key in samples[0]}
        saved |= {f"{number}.{name}": values for name, values in jagged(once).items()}
    save(saved, path)
    return requests


def save_answers(model: Ranker, requests: list[torchrec.KeyedJaggedTensor], path: Path) -> None:
    answers: dict[str, torch.Tensor] = {}
    for number, request in enumerate(requests):
        pooled, history = model.embed(request)
        answers |= {f"{number}.pooled": pooled, f"{number}.sequences": history.values()[: history.lengths()[0]]}
    save(answers, path)


def main(ratings: str, folder: Path) -> None:
    random.seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The model is too small to gain from more.
    data = Ratings(ratings)
    model = Ranker(data.users, data.movies)
    optimizer = torch.optim.Adagrad(model.parameters(), 0.05)
    print("Loss:", *(f"{train(model, optimizer, data, 25):.3f}" for _ in range(4)), file=sys.stderr)
    # A delta carries rows, so the position weights must stay as they are exported.
    for name, parameter in model.named_parameters():
        parameter.requires_grad_("position_weights" not in name)

    publisher = Publisher(model, folder)
    requests = make_requests(data, folder / "requests.safetensors")
    asked = {movie for request in requests for key in ("movie", "liked") for movie in request[key].values().tolist()}
    save_answers(model, requests, folder / f"answers-{publisher.revision.version}.safetensors")
    print(publisher.path, flush=True)

    for _ in range(DELTAS):
        before = asked & model.admitted()
        train(model, optimizer, data, 4)
        publisher.publish()
        save_answers(model, requests, folder / f"answers-{publisher.revision.version}.safetensors")
        print(publisher.path, flush=True)

        now = asked & model.admitted()
        missed, evicted, admitted = len(asked - now), len(before - now), len(now - before)
        print(
            f"Of the requests' movies, {missed} have no row, {evicted} lost theirs, {admitted} got one", file=sys.stderr
        )
        assert missed and evicted and admitted


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]))
