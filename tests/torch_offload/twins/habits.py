"""What trainers do to a model. A habit gets a world and a source of draws, and returns what it saw.

It must draw the same in both twins, so it never decides by anything in which they may differ.
"""

import copy
import io
import weakref

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, parametrize, prune
from world import GPU, HOST, WIDTH, device_of

HABITS = {}


def habit(weight, *, grad=False):
    def register(function):
        HABITS[function.__name__] = torch.set_grad_enabled(grad)(function), weight
        return function

    return register


@torch.library.custom_op("twins::halve_unannounced", mutates_args=())
def halve_unannounced(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.data.mul_(0.5).sum()


def observe_range(x, state):
    """As a fake quantiser does. It updates its least and greatest value, and its scale."""
    on, zero = (torch.tensor([n], device=x.device, dtype=t) for n, t in ((1, None), (0, torch.int)))
    return torch.fused_moving_avg_obs_fake_quant(x, on, on, *state, zero, 0.1, 0, 255, 0)


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


ALIASES = [
    lambda t: t.data,
    lambda t: t.detach(),
    lambda t: t.detach().transpose(0, -1),
    lambda t: t.data[len(t) // 2 :],
    lambda t: t.detach()[..., ::2],
    lambda t: t.detach().reshape(-1),
    lambda t: t.detach().chunk(2)[-1],
    lambda t: t.detach().contiguous(),
    lambda t: t.detach().to(device_of(t)),
    lambda t: nn.Parameter(t.detach(), requires_grad=False),
    lambda t: copy.copy(t.detach()),
    lambda t: torch.from_dlpack(t.detach()),
]
COPIES = [
    lambda t: t.detach().clone(),
    lambda t: t.detach().half(),
    lambda t: t.detach().double().transpose(0, -1).float(),
    lambda t: t.detach().cpu(),
    lambda t: t.detach() * 0.5,
    lambda t: copy.deepcopy(t.detach()),
]
WRITES = [
    lambda t, new: t.mul_(0.9),
    lambda t, new: t.data.add_(new),
    lambda t, new: t.copy_(new),
    lambda t, new: t.copy_(new.cpu()),
    lambda t, new: torch.add(new, 0.1, out=t.detach()),
    lambda t, new: torch.mul(t, new, out=t.detach()),
    lambda t, new: t.__setitem__(0, 0.25),
    lambda t, new: t.index_put_((torch.tensor([0], device=new.device),), new[:1]),
    lambda t, new: t.masked_fill_(new > 0.2, 0),
    lambda t, new: torch._foreach_add_([t], [new]),
    lambda t, new: nn.init.uniform_(t, -0.3, 0.3),
    lambda t, new: torch.inference_mode()(t.sub_)(new),
    lambda t, new: halve_unannounced(t.detach()),
]


@habit(10)
def forward(world, draw):
    mode = draw.choice([torch.no_grad, torch.inference_mode])
    with mode(), torch.autocast("cuda", enabled=draw.random() < 0.2 and not world.is_quantised):
        return world.model.train(draw.random() < 0.3)(world.values(draw))


@habit(4, grad=True)
def build_graph(world, draw):
    x, reentrant = world.values(draw).requires_grad_(), draw.choice([None, None, False, True])
    with torch.autocast("cuda", enabled=draw.random() < 0.2 and not world.is_quantised):
        loss = world.model.train(draw.random() < 0.3)(x, reentrant).square().mean()
    world.loss = loss, x, weakref.ref(world.weight(draw))
    return loss.detach()


@habit(3, grad=True)
def backward(world, draw):
    """Other habits may have come between, and then autograd must object in both twins or none."""
    if world.loss is None:
        build_graph(world, draw)
    (loss, x, _), world.loss = world.loss, None
    loss.backward()
    return x.grad


@habit(0.5, grad=True)
def double_backward(world, draw):
    x = world.values(draw).requires_grad_()
    (slope,) = torch.autograd.grad(world.model.layers[1](x).square().sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), x)


@habit(1.5)
def make_optimizer(world, draw):
    kind = draw.choice([torch.optim.SGD, torch.optim.AdamW])
    options = draw.choice([{}, {"foreach": True}, {"fused": True}])
    world.optimizer = kind(world.parameters(), lr=0.01, **options)


@habit(2)
def update(world, draw):
    if world.optimizer is None:
        make_optimizer(world, draw)
    if draw.random() < 0.3:
        nn.utils.clip_grad_norm_(world.parameters(), 0.1, foreach=draw.random() < 0.5)
    world.optimizer.step()
    world.optimizer.zero_grad(set_to_none=draw.random() < 0.7)


@habit(4)
def freeze_or_unfreeze(world, draw):
    draw.choice(world.parameters()).requires_grad_(draw.random() < 0.5)


@habit(1)
def hook_gradient(world, draw):
    weight, seen = world.weight(draw).requires_grad_(), world.seen
    if draw.random() < 0.5:
        weight.register_hook(lambda grad: grad * 0.5)
    else:
        weight.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad.sum()))


@habit(9)
def hold_alias(world, draw):
    world.hold(draw.choice(ALIASES)(world.tensor(draw)))


@habit(5)
def hold_copy(world, draw):
    world.hold(draw.choice(COPIES)(world.tensor(draw)))


@habit(3)
def copy_in_forward(world, draw):
    layer, how, tensor = draw.choice(world.model.layers), draw.choice(COPIES), world.tensor(draw)
    with layer.register_forward_hook(lambda *_: world.hold(how(tensor))):
        layer(world.values(draw))
    if draw.random() < 0.3:
        draw.choice(WRITES)(tensor, world.values(draw, tensor))


@habit(16)
def write(world, draw):
    tensor = world.tensor(draw)
    draw.choice(WRITES)(tensor, world.values(draw, tensor))


@habit(9)
def read(world, draw):
    tensor = world.tensor(draw)
    reads = [torch.sum, lambda t: t.tolist(), lambda t: t + world.values(draw, t), torch.randn_like]
    return draw.choice(reads)(tensor)


@habit(2)
def write_through_numpy(world, draw):
    """A GPU's tensor has no `numpy()`, so that twin does the same by other means."""
    value = world.model.layers[draw.randrange(4)].state_dict().popitem(last=False)[1]
    (value.numpy() if value.is_cpu else value.data)[0] = 0.125


@habit(6)
def rebind(world, draw):
    """`.data =` and `set_`, from and to weights and ordinary tensors."""
    weight = world.weight(draw)
    like = [t for t in world.held if _traits(t) == _traits(weight) and not t.requires_grad]
    fresh = world.values(draw, weight)
    other = draw.choice([*like, world.weight(draw).detach(), fresh, weight * 0.9])
    target, value = (other, weight) if draw.random() < 0.3 else (weight, other)
    if draw.random() < 0.7:
        target.data = value.data
    else:
        target.set_(value.detach())
    if draw.random() < 0.5:
        world.hold(other)


@habit(1)
def swap(world, draw):
    weight = world.weight(draw)
    other = nn.Parameter(world.values(draw, weight), weight.requires_grad)
    if draw.random() < 0.5:
        weight.data, other.data = other.data, weight.data
    elif world.loss is None:
        torch.utils.swap_tensors(weight, other)
    world.hold(other.detach())


@habit(1)
def reshape_in_place(world, draw):
    draw.choice([torch.Tensor.t_, lambda t: t.unsqueeze_(0).squeeze_(0)])(world.weight(draw))


@habit(1.5)
def tie_or_replace(world, draw):
    layer = draw.choice(world.model.layers)
    if "weight" in layer._parameters:
        new = nn.Parameter(world.values(draw, layer.weight), requires_grad=False)
        layer.weight = draw.choice([world.weight(draw), new])


@habit(5)
def hold_from_state_dict(world, draw):
    module = draw.choice([*world.model.layers, world.model.layers])
    values = list(module.state_dict(keep_vars=draw.random() < 0.2).values())
    world.hold(draw.choice(values))


@habit(1.5)
def save_state(world, draw):
    state = world.model.state_dict()
    ways = [dict, copy.deepcopy, lambda s: {k: v.cpu() for k, v in s.items()}, _through_a_file]
    world.states = [draw.choice(ways)(state)]


@habit(1.5)
def load_state(world, draw):
    state = world.states[0] if world.states else world.model.state_dict()
    fits = all(device_of(v) == world.device and v.dtype == world.dtype for v in state.values())
    world.model.load_state_dict(state, strict=False, assign=draw.random() < 0.4 and fits)


@habit(0.5)
def copy_model(world, draw):
    twin = draw.choice([copy.deepcopy, _through_a_file])(world.model).to(world.device)
    twin.layers[1].weight.mul_(2)
    return twin.eval()(world.values(draw))


@habit(0.7)
def functional_call(world, draw):
    state = world.model.layers.state_dict(prefix="layers.")
    state = {name: value * 0.5 if draw.random() < 0.5 else value for name, value in state.items()}
    return torch.func.functional_call(world.model, state, world.values(draw), tie_weights=False)


@habit(1.5)
def over_all_weights(world, draw):
    weights = world.parameters()
    ways = [
        lambda: torch._foreach_mul_(weights, 0.95),
        lambda: torch._foreach_norm(weights),
        lambda: torch._foreach_lerp_(weights, torch._foreach_neg(weights), 0.1),
        lambda: torch.stack([weight for weight in weights if weight.shape == (WIDTH, WIDTH)]),
        lambda: nn.utils.vector_to_parameters(vector() * 0.9, weights),
    ]

    def vector():
        return torch.cat([weight.reshape(-1) for weight in weights])

    return draw.choice(ways)()


@habit(2)
def mutating_operator(world, draw):
    """Operators that write an argument on the side."""
    weight, x = world.weight(draw).detach(), world.values(draw)
    rows = torch.tensor([1, 3], device=x.device)
    ways = [
        lambda: functional.batch_norm(x, weight[0], weight[1].abs_(), training=True),
        lambda: functional.instance_norm(x.t()[None], weight[2], weight[3].abs_()),
        lambda: functional.embedding(rows, weight, max_norm=0.5),
        lambda: torch.ops.aten.rrelu_with_noise(x, weight[:3], training=True),
        lambda: torch.batch_norm_update_stats(x, weight[4], weight[5], 0.1),
        lambda: observe_range(x.float(), weight[6:9, :1].float()),
    ]
    return draw.choice(ways)() if weight.is_contiguous() else None


@habit(1)
def reparametrize(world, draw):
    layer = draw.choice(world.model.layers[1:])
    if parametrize.is_parametrized(layer):
        parametrize.remove_parametrizations(layer, "weight", leave_parametrized=True)
    elif prune.is_pruned(layer):
        prune.remove(layer, "weight")
    else:
        ways = [
            lambda: parametrize.register_parametrization(layer, "weight", Doubled()),
            lambda: parametrizations.weight_norm(layer),
            lambda: prune.l1_unstructured(layer, "weight", 0.2),
        ]
        draw.choice(ways)()


@habit(1)
def merge_adapter(world, draw):
    """Both of peft's ways."""
    weight = world.weight(draw)
    delta = world.values(draw, shape=(WIDTH, 1)) @ world.values(draw, shape=(1, WIDTH))
    if draw.random() < 0.5:
        weight.data += delta
    else:
        weight.data = weight.data.clone() + delta


@habit(1)
def move_model(world, draw):
    other_gpu = torch.device("cuda", torch.cuda.device_count() - 1)
    world.prepare_to_move()
    world.model.to(draw.choice([HOST, HOST, GPU, other_gpu]))


@habit(0.7)
def convert_model(world, draw):
    if not world.is_quantised:
        world.model.to(draw.choice([torch.float64, torch.float32]))


@habit(1)
def move_layer_and_back(world, draw):
    layer, device = draw.choice(world.model.layers).cpu(), world.device
    draw.choice(list(layer.parameters())).mul_(0.9)
    layer.to(device)


@habit(0.7)
def remove(world, draw):
    if world.home:
        world.remove()


@habit(0)
def place(world, draw):
    if not world.home:
        world.place(draw)
    elif world.device == HOST:
        world.prepare_to_move()
        world.model.to(GPU)


def _traits(tensor):
    return tensor.shape, tensor.dtype, device_of(tensor)


def _through_a_file(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), map_location="cpu", weights_only=False)
