"""The same training step on the CPU and on a virtual GPU, in turns, on one thread."""

import copy
import json
import time
from statistics import median

import torch
from torch import nn

from benchmarks.training import LONGEST_STEP_S

STEP_S = 0.3
MOST_OVERSHOOT = 1.05
WARM_UP_ROUNDS, SIZING_ROUNDS, ROUNDS = 2, 3, 21
MOST_SIZINGS = 3


def transformer():
    layer = nn.TransformerEncoderLayer(256, 4, 1024, 0.0, "gelu", batch_first=True)
    model = nn.Sequential(
        nn.Embedding(2000, 256),
        nn.TransformerEncoder(layer, 4),
        nn.Linear(256, 2000),
        nn.Flatten(0, 1),
    )
    return model, lambda batch: (
        torch.randint(2000, (batch, 128)),
        torch.randint(2000, (batch * 128,)),
    )


def convolutions():
    layers = []
    for before, after in [(3, 64), (64, 64), (64, 128), (128, 128), (128, 256), (256, 256)]:
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()]
        layers += [nn.MaxPool2d(2)] if before == after else []
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(256 * 16, 10))
    return model, lambda batch: (torch.randn(batch, 3, 32, 32), torch.randint(10, (batch,)))


class Trainer:
    def __init__(self, model, device):
        self.device = device
        self.model = copy.deepcopy(model).to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters())

    def step_s(self, inputs, labels):
        started_s = time.process_time()  # autograd has a thread of its own for each GPU
        outputs = self.model(inputs.to(self.device))
        loss = nn.functional.cross_entropy(outputs, labels.to(self.device))
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        loss.item()
        return time.process_time() - started_s


def steady_times_s(trainers, batch, rounds):
    """For each trainer. The first steps on a new size of batch set up kernels and memory."""
    times_s = [[each.step_s(*batch) for each in trainers] for _ in range(WARM_UP_ROUNDS + rounds)]
    return list(zip(*times_s[WARM_UP_ROUNDS:], strict=True))


def fitted(batch_size, cpu_s):
    exact = batch_size * STEP_S / median(cpu_s)
    return max(1, min(round(exact), int(exact * MOST_OVERSHOOT)))


def compare(model, make_batch):
    trainers, batch_size = [Trainer(model, device) for device in ("cpu", "cuda")], 4
    # Sized in turns, as it is measured, since each step leaves the other colder caches.
    for _ in range(MOST_SIZINGS):
        cpu_s, _ = steady_times_s(trainers, make_batch(batch_size), SIZING_ROUNDS)
        tried, batch_size = batch_size, fitted(batch_size, cpu_s)
        if batch_size == tried:
            break
    cpu_s, cuda_s = steady_times_s(trainers, make_batch(batch_size), ROUNDS)
    # The machine's speed may have changed since. The ratio has no say in this.
    is_off = abs(median(cpu_s) - STEP_S) > LONGEST_STEP_S - STEP_S
    if is_off and fitted(batch_size, cpu_s) != batch_size:
        batch_size = fitted(batch_size, cpu_s)
        cpu_s, cuda_s = steady_times_s(trainers, make_batch(batch_size), ROUNDS)
    # A machine's speed drifts, so each step is compared with its neighbour in time.
    ratio = median(ours / peer for ours, peer in zip(cuda_s, cpu_s, strict=True))
    times_s = {"cpu_s": median(cpu_s), "cuda_s": median(cuda_s)}
    return {"batch_size": batch_size, "ratio": ratio, **times_s}


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    print(json.dumps({make.__name__: compare(*make()) for make in (transformer, convolutions)}))
