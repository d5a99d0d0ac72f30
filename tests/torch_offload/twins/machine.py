"""A seeded state machine: an offloaded model must do what its twin does after `.to(device)`.

Run it under `vramlab exec`. An episode is a new pair of twins and a list of habits. At the first
difference the list is cut down, and printed with the seed that replays it.
"""

import argparse
import gc
import random
import sys
import time
import traceback
import warnings
from collections import Counter

import torch
from habits import HABITS
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from world import HOST, QUANTISERS, World

EPISODE_LENGTH = 40
MOVES = ("place", "remove", "move_model")


class Difference(Exception):
    pass


def steps_of(seed):
    """A few habits come before the model is placed, and it is soon put back if it leaves."""
    draw, names = random.Random(seed), []
    while len(names) < EPISODE_LENGTH:
        if not names or names[-1] in MOVES[1:]:
            names += [*_drawn(draw, draw.choice([0, 0, 1, 3])), "place"]
        else:
            names += _drawn(draw, 1)
    return [(name, draw.getrandbits(32)) for name in names[:EPISODE_LENGTH]]


def _drawn(draw, count):
    return draw.choices(list(HABITS), [weight for _, weight in HABITS.values()], k=count)


def play(seed, steps, quantisers, counts):
    ours, resident = (World(seed, quantisers, offloads=each) for each in (True, False))
    try:
        for name, draws in steps:
            counts[name] += 1
            counts["(on an offloaded model)"] += bool(ours.handle) and ours.device != HOST
            found, error = _attempt(ours, name, draws)
            expected, expected_error = _attempt(resident, name, draws)
            if _kind_of(error) is not _kind_of(expected_error):
                raised = "".join(traceback.format_exception(error or expected_error, limit=-3))
                raise Difference(f"{name} raised {error!r}, and not {expected_error!r}\n{raised}")
            counts["(raised in both twins)"] += error is not None
            compare(found, expected, f"the result of {name}")
        compare(ours.everything(), resident.everything(), "the final state")
        # Through the device too, whose copy of a weight might be stale.
        on_device = ([p * 1 for p in world.parameters()] for world in (ours, resident))
        compare(*on_device, "the final weights, on the device")
    finally:
        if ours.handle:
            ours.handle.remove()


def _attempt(world, name, draws):
    for generator in (torch.default_generator, *torch.cuda.default_generators):
        generator.manual_seed(draws)
    try:
        return HABITS[name][0](world, random.Random(draws)), None
    except Exception as error:
        traceback.clear_frames(error.__traceback__)
        return None, error


def _kind_of(error):
    """A backward pass with two faults may meet either first, and some have a class of their own."""
    is_refusal = isinstance(error, torch.OutOfMemoryError | NotImplementedError)
    return RuntimeError if isinstance(error, RuntimeError) and not is_refusal else type(error)


def compare(found, expected, what):
    if isinstance(expected, dict):
        compare(list(found.items()), list(expected.items()), what)
    elif isinstance(expected, list | tuple) and len(found) == len(expected):
        for index, pair in enumerate(zip(found, expected, strict=True)):
            compare(*pair, f"{what}[{index}]")
    elif is_traceable_wrapper_subclass(expected):
        for name in expected.__tensor_flatten__()[0]:
            compare(getattr(found, name), getattr(expected, name), f"{what}.{name}")
    elif _summary(found) != _summary(expected):
        raise Difference(f"{what} is {found!r:.300}, and not {expected!r:.300}")


def _summary(value):
    if not isinstance(value, torch.Tensor):
        return repr(value)
    plain = value.detach().cpu().contiguous()
    return plain.dtype, plain.shape, plain.double().nan_to_num().numpy().tobytes()


def difference_in(seed, steps, quantisers, counts=None):
    try:
        play(seed, steps, quantisers, Counter() if counts is None else counts)
    except Difference as difference:
        return str(difference)
    except Exception:  # in reading a twin, or in removing the offloading
        return traceback.format_exc(limit=-6)
    return None


def shortest(seed, steps, quantisers):
    for length in (8, 2, 1, 1):
        for start in reversed(range(0, len(steps), length)):
            fewer = steps[:start] + steps[start + length :]
            if difference_in(seed, fewer, quantisers):
                steps = fewer
    return steps


def first_failure(seeds, quantisers):
    """Its report, if there is one, and how often each habit ran."""
    counts = Counter()
    for seed in seeds:
        if difference := difference_in(seed, steps_of(seed), quantisers, counts):
            steps = shortest(seed, steps_of(seed), quantisers)
            lines = (
                f"seed {seed}: {', '.join(name for name, _ in steps)}",
                difference_in(seed, steps, quantisers) or difference,
                f"replay: --seed {seed} --operations 1 --quantisers {' '.join(quantisers)}",
            )
            return "\n".join(lines), counts
    return None, counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first episode")
    parser.add_argument("--quantisers", nargs="+", choices=QUANTISERS, default=["scaled"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.cuda.init()
    gc.freeze()
    episodes, start_s = -(-options.operations // EPISODE_LENGTH), time.monotonic()
    failure, counts = first_failure(
        range(options.seed, options.seed + episodes), options.quantisers
    )
    if failure:
        sys.exit(failure)
    print(", ".join(f"{name} {count}" for name, count in counts.most_common()))
    elapsed_s = time.monotonic() - start_s
    print(f"no difference in {episodes * EPISODE_LENGTH} operations, in {elapsed_s:.0f} s")


if __name__ == "__main__":
    main()
