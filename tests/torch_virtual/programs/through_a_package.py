"""Mistakes whose work is done by the installed package that the first argument holds."""

import sys

import torch

sys.path.insert(0, sys.argv[1])
import layers

batch, kept = torch.ones(8, 8, device="cuda"), []
for _ in range(30):
    kept.append(layers.forward(batch))  # growth
    batch.sum().item()
layers.read(layers.download(batch))  # race
