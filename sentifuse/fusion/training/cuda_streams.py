"""Seeds side by side on a GPU, which one head alone leaves mostly idle.

They take turns to queue a step, each on a CUDA stream and with a random state of its own. So a seed gives the same
numbers with any others beside it.
"""

from collections.abc import Generator, Sequence
from typing import TypeVar

import torch

Result = TypeVar("Result")
Stepwise = Generator[None, None, Result]  # work that pauses after each step

MOST_STREAMS = 8  # CUDA has so many queues to a GPU. More streams would share them


def finish(work: Stepwise[Result]) -> Result:
    while True:
        try:
            next(work)
        except StopIteration as end:
            result: Result = end.value
            return result


def finish_on_streams(works: Sequence[Stepwise[Result]]) -> list[Result]:
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    outer_state = generator.graphsafe_get_state()
    running = {number: (torch.cuda.Stream(), generator.clone_state()) for number in range(len(works))}
    results: dict[int, Result] = {}
    torch.cuda.synchronize()
    try:
        while running:
            for number, (stream, state) in list(running.items()):
                generator.graphsafe_set_state(state)
                try:
                    with torch.cuda.stream(stream):
                        next(works[number])
                except StopIteration as end:
                    results[number] = end.value
                    del running[number]
    finally:
        generator.graphsafe_set_state(outer_state)
        torch.cuda.synchronize()
    return [results[number] for number in range(len(works))]
