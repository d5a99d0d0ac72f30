"""Compare PyTorch's own operator samples, forward and backward, between CUDA and the CPU.

    vramlab exec --machine h100 -- python tests/torch_virtual/programs/opinfo.py --at-least 620

Exits 1 if an operator gives a different answer, or if too few agree.
"""

import argparse
import collections
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

DTYPES = (torch.float32, torch.complex64, torch.int64, torch.bool, torch.bfloat16)
TOLERANCES = {"rtol": 1e-4, "atol": 1e-4}
HALF_TOLERANCES = {"rtol": 2e-2, "atol": 2e-2}

AGREES = "agree"
SAME_SHAPES = "are random or uninitialised, and agree in shape and type"
RAISES = "raise an error"
NO_SAMPLES = "have no sample that runs on the CPU"
DIFFERS = "DIFFER"


def to_device(value, device):
    """A copy with the same strides and offset, since some samples are about exactly those."""
    if isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu"):
        return device
    if not isinstance(value, torch.Tensor):
        return value
    plain = value.detach()
    if value.layout is not torch.strided or value.is_conj() or value.is_neg():
        moved = plain.to(device, copy=True)
    else:
        whole = torch.empty(0, dtype=value.dtype).set_(value.untyped_storage())
        moved = whole.to(device, copy=True).as_strided(
            value.shape, value.stride(), value.storage_offset()
        )
    return moved.detach().requires_grad_(value.requires_grad)


def evaluate(op, sample, device, seed=0):
    """The operator's results, followed by its inputs' gradients."""
    first, args, kwargs = tree_map(
        lambda value: value if isinstance(value, torch.Size) else to_device(value, device),
        (sample.input, sample.args, sample.kwargs),
        is_leaf=lambda value: isinstance(value, torch.Size),
    )
    if op.name == "tensor_split" and isinstance(args[0], torch.Tensor):
        args = (args[0].cpu(), *args[1:])  # PyTorch wants the indices on the CPU
    torch.manual_seed(seed)
    output = op(first, *args, **kwargs)
    results = tree_leaves(output)
    inputs = [t for t in tree_leaves((first, args, kwargs)) if getattr(t, "requires_grad", False)]
    if inputs and op.supports_autograd:
        outputs = tree_leaves(sample.output_process_fn_grad(output))
        outputs = [t for t in outputs if getattr(t, "requires_grad", False)]
        if outputs:
            grads = [uneven_gradient(t) for t in outputs]
            results += torch.autograd.grad(outputs, inputs, grads, allow_unused=True)
    return [t.detach().cpu() if isinstance(t, torch.Tensor) else t for t in results]


def uneven_gradient(output):
    if output.layout is not torch.strided:
        return output.detach()
    values = torch.linspace(0.5, 1.5, output.numel()).to(output.dtype)
    return values.view(output.shape).to(output.device)


def is_random(op):
    names = ("rand", "dropout", "normal", "bernoulli", "multinomial", "uniform", "empty", "rrelu")
    names += ("cauchy", "exponential", "geometric", "lowrank", "fractional_max_pool")
    return any(name in op.name for name in names)


def is_random_sample(op, sample):
    if "attention" in op.name:
        return bool(sample.kwargs.get("dropout_p", sample.args[9:10] not in ((), (0,))))
    return is_random(op)


def assert_same(actual, expected, values_too):
    assert len(actual) == len(expected), f"{len(actual)} results, expected {len(expected)}"
    for got, wanted in zip(actual, expected, strict=True):
        if not isinstance(wanted, torch.Tensor):
            assert got == wanted or (got != got and wanted != wanted), f"{got} is not {wanted}"
        elif values_too:
            tolerances = HALF_TOLERANCES if wanted.dtype.itemsize == 2 else TOLERANCES
            if not (wanted.is_floating_point() or wanted.is_complex()):
                tolerances = {}
            torch.testing.assert_close(got, wanted, equal_nan=True, **tolerances)
        else:
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)


def compare(op, most_samples, repeats):
    """The verdict on one operator, and what went wrong if anything did."""
    common = op.supported_dtypes("cpu") & op.supported_dtypes("cuda")
    dtype = next((dtype for dtype in DTYPES if dtype in common), None)
    if dtype is None:
        return NO_SAMPLES, ""
    with_grad = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=with_grad))
    verdicts = {}
    for sample in samples[:most_samples]:
        try:
            expected = evaluate(op, sample, "cpu")
        except Exception:
            continue
        try:
            actual = evaluate(op, sample, "cuda")
        except Exception as error:
            verdicts[RAISES] = error
            continue
        values_too = not is_random_sample(op, sample)
        try:
            assert_same(actual, expected, values_too)
            for _ in range(repeats):  # a call that was made before takes a shorter way
                assert_same(evaluate(op, sample, "cuda"), actual, "empty" not in op.name)
        except (AssertionError, RuntimeError, TypeError) as error:
            return DIFFERS, error
        verdicts[AGREES if values_too else SAME_SHAPES] = ""
    verdict = next((v for v in (RAISES, AGREES, SAME_SHAPES) if v in verdicts), NO_SAMPLES)
    return verdict, verdicts.get(verdict, "")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="only these operators")
    parser.add_argument("--every", type=int, default=1, help="take every Nth operator")
    parser.add_argument("--samples", type=int, help="at most this many samples of each")
    parser.add_argument("--at-least", type=int, default=1, help="how many must agree")
    parser.add_argument("--repeats", type=int, default=1, help="further runs of each sample")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    counts = collections.Counter()
    for op in op_db[:: options.every]:
        if options.names and op.name not in options.names:
            continue
        verdict, problem = compare(op, options.samples, options.repeats)
        counts[verdict] += 1
        if problem:
            print(f"{op.full_name}: {verdict}: {' '.join(str(problem).split())[:240]}", flush=True)
    print(f"torch {torch.__version__}, {counts.total()} operators:")
    for verdict in (AGREES, SAME_SHAPES, RAISES, NO_SAMPLES, DIFFERS):
        print(f"{counts[verdict]:5} {verdict}")
    return int(counts[DIFFERS] > 0 or counts[AGREES] < options.at_least)


if __name__ == "__main__":
    sys.exit(main())
