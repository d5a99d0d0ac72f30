"""SMI and the driver tell the same story, once their cards are joined by PCI address."""

import pytest

from vramlab.outcomes import NotRun, Violation
from vramlab.sizes import MiB

pytestmark = [pytest.mark.offering("bare-calls"), pytest.mark.only(platform="linux")]


def compare_with_smi(lab):
    lab.require_no_company()
    for device in lab.devices:
        lab.used(device)  # a context takes memory too
    before = [lab.used_by_smi(device) for device in lab.devices]
    sizes = [(device + 1) * 32 * MiB for device in lab.devices]
    for device, size in enumerate(sizes):
        lab.require_free(device, size)
        lab.set_device(device)
        lab.do("memset", lab.get("allocate", size), 0, size)
    lab.synchronize()
    for device, size in enumerate(sizes):
        seen = lab.used_by_smi(device) - before[device]
        lab.expect(seen >= size - 2 * lab.slack_bytes, "SMI sees a block on its own card")
        lab.expect(seen <= size + 2 * lab.slack_bytes, "SMI sees no other card's block there")


def test_smi_sees_each_block_on_its_card(lab):
    """A block shows in SMI on the card that has its device's PCI address (R: ROCm/amdsmi#175)."""
    compare_with_smi(lab)


@pytest.mark.isolated
@pytest.mark.depth("full")
@pytest.mark.only(devices=(2, 4, 8))
def test_smi_follows_a_reversed_visibility_mask(new_lab, cell, monkeypatch, request):
    """A mask's order is the order of the devices (D; S), and SMI still finds each of them."""
    from vramlab.runner.plan import discovery  # slow to import

    if len(request.session.items) > 1:
        raise NotRun("needs a process of its own, which vramlab run would give it")
    cards = [card.pci_address for card in discovery.discover(cell.vendor).cards]
    if len(cards) != cell.devices:
        raise NotRun("another process does not see the same cards")
    for name, mask in discovery.visibility(cell.vendor, range(len(cards))[::-1]).items():
        monkeypatch.setenv(name, mask)
    lab = new_lab()  # the driver reads the mask as it starts
    lab.start()
    seen = [lab.driver.describe(device).pci_address for device in lab.devices]
    if seen != cards[::-1]:
        raise Violation("the mask orders the devices", ", ".join(cards[::-1]), ", ".join(seen))
    compare_with_smi(lab)


def test_the_driver_reports_no_more_free_than_smi(lab, memory):
    """The driver's free memory leaves out nothing that SMI counts as used (R: llama.cpp#25123)."""
    free, used = memory.free_bytes(), lab.used_by_smi(0)
    total = lab.witness.card(0).total_bytes
    if total is None:
        raise NotRun("SMI does not give the card's size")
    lab.expect(free + used <= total + total // 16, "free and used add up to the card at most")
