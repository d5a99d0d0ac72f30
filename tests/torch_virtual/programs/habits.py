"""Mistakes in PyTorch programs beside their sound twins, all in one process, on three GPUs.

A comment gives the kind of entry that `--check` must have for a line. No other line may have one.
"""

import collections
import contextlib
import copy
import io
import threading

import torch
from torch import nn

STEPS = 30


def download(elements=10):
    torch.cuda.synchronize(0)
    return torch.ones(elements, device="cuda").to("cpu", non_blocking=True)


def with_one_row_pending():
    torch.cuda.synchronize(0)
    losses = torch.zeros(8, 4).pin_memory()
    losses[1].copy_(torch.ones(4, device="cuda"), non_blocking=True)
    return losses


def early_reads():
    download().sum()  # race
    download().tolist()  # race
    download().numpy().max()  # race
    print(download(), file=io.StringIO())  # race
    download()[3:].view(-1)[0].item()  # race
    torch.save(download(), io.BytesIO())  # race
    download(1 << 20).mul(2)  # race
    values = download()
    torch.ones(1, device="cuda").add_(1)  # runs the copy here, but the host does not know
    values.clone()  # race
    with_one_row_pending().sum()  # race
    with_one_row_pending().tolist()  # race
    staging = torch.zeros(1 << 18).pin_memory()
    staging.to("cuda", non_blocking=True)
    staging.numpy()[1001] = 1  # race


def timely_reads():
    losses = with_one_row_pending()
    assert losses[0].sum() + losses[2:].sum() + losses[0].clone().numpy().max() == 0
    values = download()
    array, part = values.numpy(), values[2:]
    assert values.shape == (10,)
    assert values.to("cuda", non_blocking=True).sum().item() == 10
    assert array.sum() + part.sum() == 18
    slots, events = torch.zeros(4, 3).pin_memory(), []
    for slot in slots:
        slot.copy_(torch.ones(3, device="cuda"), non_blocking=True)
        events.append(torch.cuda.current_stream().record_event())
    for slot, event in zip(slots, events, strict=True):
        event.synchronize()
        assert slot.sum() == 3
    for _ in range(STEPS):  # the pinned cache hands out these blocks again
        torch.ones(100).pin_memory().to("cuda", non_blocking=True)


def refusals():
    with contextlib.suppress(torch.OutOfMemoryError):
        torch.empty(1 << 40, device="cuda")
    for size_bytes in (600 << 20, 700 << 20):  # the second fits once the first is given back
        torch.empty(size_bytes, dtype=torch.uint8, device="cuda")
    assert torch.cuda.memory_stats()["num_alloc_retries"] > 0
    torch.cuda.cudart().cudaHostUnregister(4096)  # refused-call
    with contextlib.suppress(RuntimeError):  # PyTorch meets that error here
        torch.empty(800 << 20, dtype=torch.uint8, device="cuda")


def contexts():
    def report_memory():
        torch.cuda.mem_get_info(2)  # idle-context

    torch.cuda.synchronize(1)  # idle-context
    thread = threading.Thread(target=report_memory)
    thread.start()
    thread.join()


def leaks():
    model, batch = nn.Linear(8, 8).cuda(), torch.ones(4, 8, device="cuda")
    total, kept, joined = 0, [], batch
    for step in range(2 * STEPS):
        total = total + model(batch).tanh().sum()  # growth
        if step % 4 == 0:
            kept.append(batch * 2)  # growth
        joined = torch.cat([joined, batch.repeat(8, 1)])  # growth
    torch.stack(kept)
    for _ in range(STEPS):
        noise = torch.rand(8, 8, device="cuda")
        kept.append(noise @ noise)  # growth


def caches():
    batch = torch.ones(4, 8, device="cuda")
    recent, by_key, warm_up, epoch = collections.deque(maxlen=STEPS), {}, [], []
    for step in range(2 * STEPS):
        recent.append(batch + 1)
        if step % 40 not in by_key:
            by_key[step % 40] = batch + 2
        if step < 20:
            warm_up.append(batch + 3)
        epoch = [*epoch[: step % 20], batch + 4]
        batch.sum().item()
    encoded = [batch.exp() for _ in range(STEPS)]
    for each in encoded * 2:
        each.sum().item()


def training():
    model = nn.Sequential(*(nn.Linear(8, 8, device="cuda") for _ in range(STEPS)))
    unused = [nn.Linear(8, 8).cuda() for _ in range(STEPS)]
    best = copy.deepcopy(model)
    optimizer = torch.optim.Adam(model.parameters(), foreach=False)
    for rows in (200, 400):
        loss = model(torch.ones(rows, 8, device="cuda")).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
    return unused, best(torch.ones(4, 8, device="cuda"))


def single_passes():
    layer = nn.TransformerEncoderLayer(8, 1, 8, dropout=0, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 14, enable_nested_tensor=False).cuda()
    mask = torch.zeros(4, 4, device="cuda")
    encoder(torch.ones(2, 4, 8, device="cuda"), mask)
    cell, step, state = nn.LSTMCell(8, 8).cuda(), torch.ones(2, 8, device="cuda"), None
    for _ in range(STEPS):
        state = cell(step, state)
    state[0].sum().backward()


def on_two_streams(work):
    torch.cuda.synchronize(0)
    for index, stream in enumerate((torch.cuda.Stream(), torch.cuda.Stream())):
        with torch.cuda.stream(stream), torch.no_grad():
            work(index)
    torch.cuda.synchronize(0)


def untruthful_schemas():
    aten, images = torch.ops.aten, torch.ones(2, 3, 4, 4, device="cuda")
    mean, variance, noise = torch.zeros(3).cuda(), torch.ones(3).cuda(), images.clone()
    norm = images, None, None, mean, variance
    for kernel in (aten.native_batch_norm, aten._native_batch_norm_legit):
        on_two_streams(lambda _, kernel=kernel: kernel(*norm, False, 0.1, 1e-5))
    on_two_streams(lambda _: aten.native_batch_norm(*norm, True, 0.1, 1e-5))  # race
    on_two_streams(lambda _: aten._native_batch_norm_legit(*norm, True, 0.1, 1e-5))  # race
    on_two_streams(lambda _: aten.batch_norm_update_stats(images, mean, variance, 0.1))  # race
    on_two_streams(lambda _: aten.rrelu_with_noise(images, noise))
    on_two_streams(lambda _: aten.rrelu_with_noise(images, noise, training=True))  # race

    saved = mean.clone(), variance.clone()
    gradient = images, images, None, mean, variance, *saved
    backward, wanted = aten.native_batch_norm_backward, [True, False, False]
    on_two_streams(lambda i: backward(*gradient, True, 0, wanted) if i else mean.zero_())
    on_two_streams(lambda i: backward(*gradient, False, 0, wanted) if i else mean.zero_())  # race

    options = {"weight_decay": 0.0, "momentum": 0.0, "lr": 0.1, "dampening": 0.0}
    options |= {"nesterov": False, "maximize": False, "is_first_step": False}
    step, scale = aten._fused_sgd_, torch.ones((), device="cuda")
    on_two_streams(lambda i: step([saved[i]], [mean], [], **options))
    on_two_streams(lambda i: step([saved[i]], [mean], [], grad_scale=scale, **options))  # race


torch.set_num_threads(2)
for habit in (contexts, early_reads, timely_reads, refusals, leaks, caches, training):
    habit()
single_passes()
untruthful_schemas()
print("done")
