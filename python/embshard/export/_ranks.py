"""Lets the first rank of a process group do some work, while the others answer its questions."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import torch.distributed as dist

T = TypeVar("T")
# Calls a method of each rank's own object, and returns their results by rank.
Ask: TypeAlias = Callable[..., list[Any]]


def is_spread(group: Any) -> bool:
    return bool(dist.is_available() and dist.is_initialized() and dist.get_world_size(group) != 1)


def rank_in(group: Any) -> int:
    rank = dist.get_rank(group) if is_spread(group) else 0
    if rank < 0:
        raise ValueError("this process is not in the group")
    return rank


def lead(group: Any, own: Any, work: Callable[[Ask], T]) -> T:
    """All ranks call this. Each returns what `work` returned on the first, or raises what any of them raised.

    Since only one rank decides what happens next, an error cannot leave the others waiting in a collective.
    """
    if not is_spread(group):
        return work(lambda method, *arguments: [getattr(own, method)(*arguments)])
    first, is_first = dist.get_process_group_ranks(group or dist.group.WORLD)[0], rank_in(group) == 0

    def broadcast(message: Any = None) -> Any:
        box = [message]
        dist.broadcast_object_list(box, first, group)
        return box[0]

    def attempt(call: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return call(*arguments)
        except Exception as error:
            return error

    def answer(method: str, arguments: Any) -> Any:
        answers = [None] * dist.get_world_size(group) if is_first else None
        dist.gather_object(attempt(getattr(own, method), *arguments), answers, first, group)
        return answers

    def ask(method: str, *arguments: Any) -> list[Any]:
        return [returned(each) for each in answer(*broadcast((method, arguments)))]

    method, content = broadcast((None, attempt(work, ask)) if is_first else None)
    while method is not None:
        answer(method, content)
        method, content = broadcast()
    result: T = returned(content)
    return result


def returned(outcome: Any) -> Any:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
