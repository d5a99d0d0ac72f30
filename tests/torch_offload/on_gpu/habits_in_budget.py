"""What the state machine cannot see: that habits leave a model offloaded, and in budget."""

import copy
import io

import pytest
import torch
from lifecycle import holdings, hook_count
from models import assert_same, with_twin
from torch import nn

import vramlab

WIDTH, DEPTH = 128, 12
MATRIX_BYTES = WIDTH * WIDTH * 4
BUDGET_BYTES = 3 * MATRIX_BYTES


def stack():
    layers = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(DEPTH))
    return nn.Sequential(*layers).requires_grad_(False)


def output(model):
    weight = model[0].weight
    return model(torch.ones(WIDTH, device=weight.device, dtype=weight.dtype))


def merge_by_assignment(model):
    for weight in model.parameters():
        weight.data = weight.data + 0.01


def merge_into_new_parameters(model):
    for layer in model:
        layer.weight = nn.Parameter(layer.weight + 0.01, requires_grad=False)


def swap_an_average_in_and_out(model):
    average = [weight * 0.5 for weight in model.parameters()]
    for _ in range(2):
        for weight, other in zip(model.parameters(), average, strict=True):
            weight.data, other.data = other.data, weight.data
        output(model)


def flatten_and_restore(model):
    vector = nn.utils.parameters_to_vector(model.parameters())
    nn.utils.vector_to_parameters(vector * 2, model.parameters())


def assign_a_state_dict(model):
    model.load_state_dict({k: (v * 2).cuda() for k, v in model.state_dict().items()}, assign=True)


def move_each_layer_out_and_back(model):
    for layer in model:
        layer.cpu().cuda()


HABITS = [
    *(merge_by_assignment, swap_an_average_in_and_out, flatten_and_restore, assign_a_state_dict),
    *(move_each_layer_out_and_back, nn.Module.half, lambda model: model.cpu().cuda()),
    *(lambda model: model.to("cuda:1", torch.bfloat16), merge_into_new_parameters),
]


@pytest.mark.parametrize("habit", HABITS)
def test_weights_with_new_memory_are_streamed_again(habit):
    model, twin = with_twin(stack())
    habit(twin)
    expected = output(twin).cpu()
    del twin
    before_bytes = sum(map(torch.cuda.memory_allocated, (0, 1)))
    with vramlab.offload(model, budget=BUDGET_BYTES) as handle:
        habit(model)
        assert_same(output(model), expected)
        assert sum(map(torch.cuda.memory_allocated, (0, 1))) == before_bytes
        stats = handle.stats()
        assert stats.resident_bytes + stats.streamed_bytes == DEPTH * model[0].weight.nbytes


@pytest.mark.parametrize(
    "use",
    [
        lambda model: torch._foreach_mul_(list(model.parameters()), 2),
        lambda model: torch.save(model.state_dict(), io.BytesIO()),
        lambda model: copy.deepcopy(model.state_dict()),
        lambda model: {k: (v.clone() + v.half()) / 2 for k, v in model.state_dict().items()},
    ],
)
def test_going_over_all_weights_never_has_them_all_on_the_device(use):
    model = stack()
    with vramlab.offload(model, budget=BUDGET_BYTES):
        torch.cuda.reset_peak_memory_stats()
        before_bytes = torch.cuda.memory_allocated()
        use(model)
        assert torch.cuda.max_memory_allocated() - before_bytes <= 4 * MATRIX_BYTES


def test_on_the_host_it_is_an_ordinary_model_that_holds_nothing(control):
    before, model = holdings(control), stack()
    addresses = [weight.data_ptr() for weight in model.parameters()]
    first = vramlab.offload(model, budget=BUDGET_BYTES)
    output(model)
    model.cpu()
    assert (holdings(control), hook_count(model)) == (before, 0)
    assert [weight.data_ptr() for weight in model.parameters()] == addresses, "no copy was made"
    assert {type(weight) for weight in model.parameters()} == {nn.Parameter}
    with vramlab.offload(model, budget=BUDGET_BYTES) as second:
        first.remove()
        model.cpu().cuda()
        assert second.stats().streamed_bytes > 0
    assert type(model.cuda()[0].weight) is nn.Parameter


def test_a_state_dict_is_still_at_home_on_the_host():
    model = stack()
    expected = copy.deepcopy(model)
    with vramlab.offload(model, budget=2 * DEPTH * MATRIX_BYTES):
        output(model)
        for value, other in zip(model.state_dict().values(), expected.parameters(), strict=True):
            assert (value.device.type, value.cuda().device.type) == ("cpu", "cuda")
            assert type(value + other) is torch.Tensor
            assert (value.double() * 2).numpy().tolist() == (other.double() * 2).tolist()
            value += other
            other += other
        array = model.state_dict()["3.weight"].numpy()
        for value in (0.5, 0.25):
            array[0] = expected[3].weight[0] = value
            assert_same(output(model), output(copy.deepcopy(expected).cuda()))
        torch.save(model.state_dict(), saved := io.BytesIO())
    loaded = torch.load(io.BytesIO(saved.getvalue()))
    assert {(type(value), value.is_cpu) for value in loaded.values()} == {(torch.Tensor, True)}
    assert_same(loaded, expected.state_dict())


def test_a_state_dict_outlives_its_model_without_holding_the_device(control):
    before, model = holdings(control), stack()
    expected = copy.deepcopy(model.state_dict())
    vramlab.offload(model, budget=BUDGET_BYTES)
    state = model.state_dict()
    del model
    assert holdings(control) == before
    assert_same(state, expected)


def test_tensors_that_a_module_moves_by_itself_go_along():
    class Metric(nn.Module):
        total = torch.zeros(())

        def _apply(self, convert):
            self.total = convert(self.total)
            return self

    model = stack().append(Metric())
    with vramlab.offload(model):
        assert model[-1].total.is_cuda
    assert model[-1].total.is_cpu


def test_a_write_that_fails_loses_nothing_and_races_with_no_copy():
    model, twin = with_twin(stack())
    with vramlab.offload(model):  # all resident, so that the weight is the next to be copied
        for weight in model.parameters():
            with pytest.raises(RuntimeError, match="single memory location"):
                weight.copy_(weight.t())
        assert_same(output(model), output(twin))


def test_memory_that_pytorch_does_not_own_is_never_written():
    model, memory = stack(), bytearray(MATRIX_BYTES)
    model[0].weight.data = torch.frombuffer(memory, dtype=torch.float32).view(WIDTH, WIDTH)
    with vramlab.offload(model, budget=BUDGET_BYTES):
        model[0].weight.add_(1)
        assert output(model[:1]).tolist() == [WIDTH] * WIDTH
    assert not any(memory)


def test_going_round_the_dispatcher_gets_an_error_that_says_so():
    model = stack()
    with vramlab.offload(model), pytest.raises(RuntimeError, match=r"vramlab\.offload keeps"):
        model[0].weight.untyped_storage().cpu()


def test_a_foreach_operator_may_begin_with_a_scalar():
    model, twin = with_twin(stack())
    with vramlab.offload(model, budget=BUDGET_BYTES):
        found, expected = (torch._foreach_pow(2, list(each.parameters())) for each in (model, twin))
        assert_same(found, expected)


def test_a_parameter_can_be_rebuilt_from_a_weights_type():
    model = stack()
    with vramlab.offload(model, budget=BUDGET_BYTES):
        weight = model[0].weight
        for data in (weight.data, weight * 2):
            model[0].weight = type(weight)(data, requires_grad=False)
            assert not model[0].weight.requires_grad
            assert_same(model[0].weight, data)


def test_a_tensor_can_be_made_of_a_list_of_scalars():
    def summaries(model):
        values = [*model.state_dict().values()][:2]
        ways = torch.norm, torch.argmax, torch.any, lambda _: model[0].weight[0, 0]
        return [torch.tensor([way(value) for value in values]) for way in ways]

    model, twin = with_twin(stack())
    with vramlab.offload(model, budget=BUDGET_BYTES):
        assert_same(summaries(model), summaries(twin))


def test_moving_a_state_dicts_value_to_its_own_device_makes_no_copy():
    model, twin = with_twin(stack())
    with vramlab.offload(model, budget=BUDGET_BYTES):
        for each in (model, twin):
            first, second, third, *_ = each.state_dict().values()
            first.to(second.device).mul_(2)
            second.to(device=second.device, dtype=second.dtype).mul_(3)
            third.to("cpu").zero_()
            third.to(third.device, torch.float64).zero_()
        assert_same(output(model), output(twin))


def test_assigned_memory_does_not_pile_up_far_beyond_the_budget():
    model = stack()
    with vramlab.offload(model, budget=BUDGET_BYTES) as handle:
        torch.cuda.reset_peak_memory_stats()
        before_bytes = torch.cuda.memory_allocated()
        merge_by_assignment(model)
        assert handle.stats().streamed_bytes == DEPTH * MATRIX_BYTES
        assert torch.cuda.max_memory_allocated() - before_bytes <= 2 * BUDGET_BYTES
