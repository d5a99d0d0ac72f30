"""A call that was made before takes a shorter way, which no program may be able to tell."""

import ctypes
import faulthandler
import gc
import sys
import threading

import pytest
import torch
from _vramlab_inject import bindings, driver, operators, repeats, tensors
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from vramlab.virtual.control import Control

# The first call is worked out, the second is watched, and from the third on memory is lent.
CALLS = 4
LAYERS = {
    "convolution": (nn.Conv2d(8, 16, 3), (4, 8, 32, 32)),
    "norm": (nn.BatchNorm2d(8, track_running_stats=False), (4, 8, 32, 32)),
    "pooling": (nn.MaxPool2d(2), (4, 8, 32, 32)),
    "transformer": (nn.TransformerEncoderLayer(64, 4, 128, 0.2, batch_first=True), (4, 32, 64)),
}


def races():
    torch.cuda.synchronize()
    return [found for found in Control().take_findings() if found.kind == "race"]


def step_and_its_allocations(layer, values):
    torch.manual_seed(0)
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.memory._record_memory_history(context=None, clear_history=True)
    output = layer(values)
    with torch.autograd.set_multithreading_enabled(False):  # a thread would free in its own time
        grads = torch.autograd.grad(output, [values, *layer.parameters()], output.detach())
    events = torch.cuda.memory._snapshot()["device_traces"][0]
    torch.cuda.memory._record_memory_history(None)
    sizes = [(it["action"], it["size"]) for it in events if "segment" not in it["action"]]
    return [each.cpu() for each in (output, *grads)], sizes


@pytest.fixture
def _no_collector():
    """It would free other tests' tensors in the middle of a step."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("_no_collector")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_a_repeated_step_has_the_first_ones_bits_and_allocations(name, dtype):
    layer, shape = LAYERS[name]
    layer, values = layer.to("cuda", dtype), torch.randn(shape).to("cuda", dtype).requires_grad_()
    first, *others = (step_and_its_allocations(layer, values) for _ in range(CALLS))
    assert len(first[1]) > 1
    for results, allocations in others:
        assert_close(results, first[0], rtol=0, atol=0, check_stride=True)
        assert allocations == first[1]


def test_a_repeated_kernel_computes_right_on_the_device(monkeypatch):
    values, copied_bytes, move = torch.randn(64, 257, device="cuda"), [], ctypes.memmove
    monkeypatch.setattr(ctypes, "memmove", lambda *it: (copied_bytes.append(it[2]), move(*it)))
    results = [values.cumsum(1) for _ in range(CALLS)]
    assert copied_bytes == [values.nbytes]  # by the call that was watched
    assert all(torch.equal(each, results[0]) for each in results)


def with_kernel(compute):
    """A kernel of two results, whose allocations the test chooses."""
    return repeats.remembering("aminmax", operators.cuda_kernel("aminmax", compute))


def test_results_are_right_when_a_kernel_changes_the_order_of_its_allocations():
    values, calls = torch.arange(8192.0, device="cuda"), []

    def compute(values):
        calls.append(is_swapped := len(calls) >= 3)
        pair = values.clone(), values.clone()
        plus, minus = reversed(pair) if is_swapped else pair
        return plus, minus.neg_()

    kernel = with_kernel(compute)
    for _ in range(2 * CALLS):
        assert [each[7].item() for each in kernel(values)] == [7, -7]


def test_a_result_may_change_its_size():
    values, sizes = torch.ones(8192, device="cuda"), [8192, 8192, 8192, 5000, 8192]
    pending = list(sizes)
    kernel = with_kernel(lambda values: (values[: pending.pop(0)].clone(), values.neg()))
    assert [kernel(values)[0].sum().item() for _ in sizes] == sizes


def test_a_traceback_may_outlive_memory_that_was_lent():
    values, calls = torch.ones(8192, device="cuda"), []

    def compute(values):
        results = values.clone(), values.neg()
        calls.append(results[0].data_ptr())
        if len(calls) == CALLS:
            raise IndexError("held")
        return results

    kernel = with_kernel(compute)
    addresses = [kernel(values)[0].data_ptr() for _ in range(CALLS - 1)]
    assert calls[-1] == addresses[-1]
    with pytest.raises(IndexError) as caught:
        kernel(values)
    assert kernel(values)[1][0].item() == -1
    del caught
    gc.collect()
    assert driver.runtime.vramlab_runtime_lend(None, 0) == 0


@pytest.mark.parametrize(
    "read",
    [torch.neg, lambda x: x.cumsum(0), lambda x: x.T.contiguous(), torch.Tensor.zero_],
    ids=["out=", "lent", "copy", "in place"],
)
def test_every_repeat_of_a_race_is_found(read):
    values, side = torch.ones(128, 128, device="cuda"), torch.cuda.Stream()
    for _ in range(CALLS):
        values.add_(1)
        with torch.cuda.stream(side):
            read(values)
        assert races()


@pytest.mark.parametrize("write", [torch.neg, lambda x: x.cumsum(0)], ids=["out=", "lent"])
def test_every_repeat_of_a_race_for_a_result_is_found(write):
    values, side = torch.ones(128, 128, device="cuda"), torch.cuda.Stream()
    for _ in range(CALLS):
        result = write(values)
        with torch.cuda.stream(side):
            result.sum()
        assert races()


def test_a_views_rows_are_told_apart_once_there_is_a_stream(monkeypatch):
    left, right = torch.ones(8, 66, device="cuda").chunk(2, 1)
    with monkeypatch.context() as patch:
        patch.setattr(driver, "has_streams", lambda: False)
        for _ in range(CALLS):
            left.mul_(2)
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    left.mul_(2)
    with torch.cuda.stream(side):
        right.mul_(2)
    assert not races()


def test_what_was_fine_before_is_still_checked():
    values, index = torch.ones(9, device="cuda"), torch.zeros(1, dtype=torch.int64, device="cuda")
    for _ in range(CALLS):
        values[:4].add_(values[4:8])
        values.index_select(0, index)
        with pytest.raises(RuntimeError, match="single memory location"):
            values[:4].add_(values[1:5])
    with pytest.raises(IndexError):
        values.index_select(0, index.fill_(9))
    values.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="illegal memory access"):
        values.index_select(0, index)


def test_numbers_and_settings_may_change_between_calls():
    counts = torch.arange(5, device="cuda")
    for factor in (2, 3, 4, 0.5, 1.5, True):
        assert_close((counts * factor).cpu(), torch.arange(5) * factor)
        assert_close((counts * torch.tensor(factor)).cpu(), torch.arange(5) * factor)
    for size in (2.0, 2.0, 2.0, 3.0):
        assert functional.interpolate(counts.float()[None, None], None, size).numel() == 5 * size
    for dtype in (torch.float32, torch.float32, torch.float64, torch.float32):
        torch.set_default_dtype(dtype)
        assert counts.sin().dtype == dtype


def test_kept_aliases_are_bounded_and_out_of_sight(monkeypatch):
    monkeypatch.setattr(bindings, "_MOST_ENTRIES", 16)
    values = torch.zeros(100, 77, device="cuda")
    for row in values:
        row.add_(1)
    assert values.sum().item() == values.numel()
    assert 0 < len(bindings._kept.aliases) <= 16
    seen = (each for each in gc.get_objects() if type(each) is torch.Tensor)
    assert not [each for each in seen if each.is_cpu and each.shape == (77,)]


def test_kept_storages_are_out_of_sight():
    values = torch.zeros(7919, device="cuda")
    for _ in range(CALLS):
        values.add_(1)
    storages = (each for each in gc.get_objects() if type(each) is torch.UntypedStorage)
    assert not [each for each in storages if not each.is_cuda and each.nbytes() == values.nbytes]


@pytest.mark.parametrize("use", [torch.neg, torch.Tensor.neg_, torch.Tensor.half])
def test_a_storage_that_comes_back_too_small_at_the_same_address_is_refused(use):
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        values = torch.ones(1000, device="cuda")
        address, storage = values.data_ptr(), values.untyped_storage()
        for _ in range(CALLS):
            use(values)
        storage.resize_(0)
        storage.resize_(3600)
        assert values.data_ptr() == address
        with pytest.raises(RuntimeError, match="not resizable"):
            use(values)
    del values, storage, pool


def test_one_view_twice_is_told_from_two_equal_views():
    values, index = torch.zeros(4, 8, device="cuda"), torch.arange(4, device="cuda")
    view = values[:, :4]
    for _ in range(CALLS):
        view.index_add_(0, index, values[:, :4])  # PyTorch cannot see this overlap
        with pytest.raises(RuntimeError, match="single memory location"):
            view.index_add_(0, index, view)


def test_what_the_cpu_lacks_for_some_numbers_is_always_explained():
    values = torch.ones(5, device="cuda").to(torch.uint32)
    for _ in range(CALLS):
        values.pow(1)
        with pytest.raises(NotImplementedError, match="virtual GPUs cannot run aten::pow"):
            values.pow(2)


def test_a_fused_optimizer_repeats_itself_under_a_schedule(monkeypatch):
    weights = torch.zeros(11, 3, device="cuda", requires_grad=True)
    weights.grad, rates = torch.ones_like(weights), [1.0, 2.0, 4.0, 8.0]
    optimizer, long_ways, run = torch.optim.SGD([weights], fused=True), [], operators.Operator.run
    monkeypatch.setattr(
        operators.Operator, "run", lambda *it: (long_ways.append(it[0].name), run(*it))[1]
    )
    for optimizer.param_groups[0]["lr"] in rates:
        optimizer.step()
    assert long_ways.count(b"aten::_fused_sgd_") == 1
    assert weights[0, 0].item() == -sum(rates)


def test_the_layouts_kept_for_long_lists_are_bounded(monkeypatch):
    monkeypatch.setattr(repeats, "_MOST_KEY_ITEMS", 1000)
    kernel, values = operators.cuda_kernel("_foreach_neg_"), torch.ones(1, device="cuda")
    calls = repeats._Repeats("_foreach_neg_", kernel.operator(), kernel)
    for length in range(20, 40):
        calls.run(([values] * length,), {})
        assert 0 < sum(map(len, calls._outcomes)) <= 1000


def test_deterministic_mode_fills_what_a_kernel_leaves_unwritten():
    values = torch.ones(8192, device="cuda")
    kernel = with_kernel(lambda values: (torch.empty_like(values), values.neg()))
    torch.use_deterministic_algorithms(True)
    try:
        results = [kernel(values)[0] for _ in range(CALLS)]
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(each.isnan().all() for each in results)


def test_a_negative_size_gets_pytorchs_own_words_under_check():
    factory = tensors._tracked("empty_strided", check=None)
    with pytest.raises(RuntimeError, match="negative dimension"):
        factory([-1], [1], dtype=torch.float32, device=torch.device("cuda:0"))


def test_an_allocation_lets_the_thread_that_is_in_the_allocator_run_python():
    inside, may_return, side = threading.Event(), threading.Event(), torch.cuda.Stream()
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: (inside.set(), may_return.wait()))

    def empty_cache_behind_a_callback():
        torch.empty(30 << 20, dtype=torch.uint8, device="cuda")
        driver.runtime.cudaLaunchHostFunc(ctypes.c_void_p(side.cuda_stream), callback, None)
        torch.cuda.empty_cache()

    interval_s, other = (
        sys.getswitchinterval(),
        threading.Thread(target=empty_cache_behind_a_callback),
    )
    faulthandler.dump_traceback_later(20, exit=True, file=sys.__stderr__)  # in a deadlock
    sys.setswitchinterval(60)
    try:
        other.start()
        inside.wait()
        may_return.set()
        assert tensors.new_tensor(((9,), (1,), torch.float32), 0, b"").is_cuda
    finally:
        sys.setswitchinterval(interval_s)
        faulthandler.cancel_dump_traceback_later()
    other.join()
