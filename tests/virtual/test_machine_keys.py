"""A machine file's keys reach the libraries. native/tests/machine_keys.cpp has the core's rules."""

import pytest

from vramlab.errors import UsageError
from vramlab.virtual.machines import Machine, load_machine

BASES = ["h100", "mi300x"]


@pytest.fixture
def machine_file(tmp_path):
    def write(base, keys):
        (tmp_path / "mine.yaml").write_text(f"name: mine\nbase: {base}\n{keys}\n")
        return tmp_path / "mine.yaml"

    return write


def test_chunks_streams_and_queues_are_switched_on(machine_file, run_script):
    pytest.importorskip("hip")
    source = """
        from hip import hip
        from vramlab.virtual.control import Control
        MiB = 1 << 20
        before = hip.hipMemGetInfo()[1]
        block, stream = hip.hipMalloc(100)[1], hip.hipStreamCreateWithFlags(1)[1]
        assert before - hip.hipMemGetInfo()[1] == 33 * MiB
        ledger = Control().ledger()
        assert (ledger.chunk_spare_bytes, ledger.stream_bytes) == ((30 * MiB,), (MiB,))
        event = hip.hipEventCreate()[1]
        hip.hipMemsetAsync(block, 0, 100, None)
        hip.hipEventRecord(event, stream)
        assert hip.hipEventQuery(event)[0] == hip.hipError_t.hipErrorNotReady
    """
    keys = "chunk: 32 MiB\nstream_cost: 1 MiB\nhardware_queues: 1"
    run_script(source, machine_file("rx9070xt", keys))


@pytest.mark.parametrize(
    ("base", "keys", "platform", "block_kib", "stream_kib"),
    [
        ("rx9070xt", "", "windows", 65536, 4128),
        ("rx9070xt", "chunk: 0\nstream_cost: 0", "windows", 2048, 0),
        ("rx9070xt", "", "wsl", 2048, 0),
        ("mi300x", "", "linux", 2048, 1024),
        ("rtx5090", "", "windows", 2048, 0),
    ],
)
def test_default_costs(machine_file, run_script, base, keys, platform, block_kib, stream_kib):
    source = """
        from vramlab import gpu
        driver = gpu.load()
        for take in (lambda: driver.allocate(100), driver.create_stream):
            before = driver.memory_info(0).free_bytes
            with driver.using(0):
                take()
            print(before - driver.memory_info(0).free_bytes >> 10)
    """
    costs = run_script(source, machine_file(base, keys), platform=platform)
    assert costs.split() == [str(block_kib), str(stream_kib)]


# Each defines `start`, `version`, `used` and `listed` by the vendor's own package, in PCI order.
SMI = {
    "h100": """
        import pynvml as smi
        start, version = smi.nvmlInit, smi.nvmlSystemGetDriverVersion
        def cards():
            return map(smi.nvmlDeviceGetHandleByIndex, range(smi.nvmlDeviceGetCount()))
        def used(card):
            return smi.nvmlDeviceGetMemoryInfo(card).used >> 20
        def listed(card):
            return [p.usedGpuMemory >> 20 for p in smi.nvmlDeviceGetComputeRunningProcesses(card)]
    """,
    "mi300x": """
        import amdsmi as smi
        start, cards = smi.amdsmi_init, smi.amdsmi_get_processor_handles
        def version():
            return smi.amdsmi_get_gpu_driver_info(cards()[0])["driver_version"]
        def used(card):
            return smi.amdsmi_get_gpu_vram_usage(card)["vram_used"]
        def listed(card):
            processes = smi.amdsmi_get_gpu_process_list(card)
            return [p["memory_usage"]["vram_mem"] >> 20 for p in processes]
    """,
}


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize(
    ("where", "lists"),
    [("own-cards", [[], [64]]), ("nowhere", [[], []]), ("everywhere", [[64], [64]])],
)
def test_smi_lists_the_neighbour_where_the_file_says(machine_file, run_script, base, where, lists):
    checks = f"""
        start()
        assert [used(card) for card in cards()] == [0, 64]
        assert [listed(card) for card in cards()] == {lists}
    """
    machine = machine_file(base, f"neighbour: {{memory: 64 MiB, listed: {where}}}")
    run_script(SMI[base] + checks, machine, devices=2)


@pytest.mark.parametrize("base", BASES)
def test_the_driver_works_where_smi_does_not_start(machine_file, run_script, base):
    checks = """
        from vramlab import gpu
        assert gpu.load().memory_info(0).free_bytes
        try:
            start()
        except Exception as error:
            assert "driver not loaded" in str(error).lower().replace("_", " "), error
        else:
            raise AssertionError("it started")
    """
    run_script(SMI[base] + checks, machine_file(base, "smi: false"))


@pytest.mark.parametrize(("base", "driver"), [("h100", "12.10"), ("mi300x", "7.2.26015")])
def test_versions_are_the_files(machine_file, run_script, base, driver):
    checks = f"""
        from vramlab import gpu
        start()
        assert (gpu.load().version(), version()) == ("{driver}", "570.10; a=b")
    """
    keys = f"driver_version: {driver}\nsmi_driver_version: 570.10; a=b"
    run_script(SMI[base] + checks, machine_file(base, keys))


@pytest.mark.parametrize(
    ("memory_bytes", "totals", "contexts"),
    [(None, [11910, 4096], [104, 256]), (1 << 30, [1024, 1024], [64, 64])],
)
def test_two_cuda_cards_differ(machine_file, run_script, memory_bytes, totals, contexts):
    """The mask swaps them, so that no fact can follow the ordinal."""
    checks = f"""
        import ctypes, os
        os.environ["CUDA_VISIBLE_DEVICES"] = "1,0"
        from cuda.bindings import driver as cu
        runtime, free, total = ctypes.CDLL("libcudart.so.13"), ctypes.c_size_t(), ctypes.c_size_t()
        properties = ctypes.create_string_buffer(4096)
        for device, (model, major) in enumerate([(b"RTX 3060", 8), (b"H100", 9)]):
            assert runtime.cudaSetDevice(device) == 0
            assert runtime.cudaMemGetInfo(ctypes.byref(free), ctypes.byref(total)) == 0
            assert total.value >> 20 == {totals}[device]
            assert total.value - free.value >> 20 == {contexts}[device]
            assert runtime.cudaGetDeviceProperties(properties, device) == 0
            assert model in properties.value
            which = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
            assert cu.cuDeviceGetAttribute(which, device)[1] == major
            assert cu.cuMemAlloc(free.value + 1)[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        assert cu.cuDeviceCanAccessPeer(1, 0)[1] == 0
        start()
        assert [used(card) for card in cards()] == {contexts}
        assert [smi.nvmlDeviceGetMemoryInfo(card).total >> 20 for card in cards()] == {totals}
    """
    machine = machine_file("h100", "memory: 4 GiB\ncards: {1: {base: RTX3060}}")
    run_script(SMI["h100"] + checks, machine, devices=2, memory_bytes=memory_bytes)


def test_one_hip_card_can_lack_what_the_other_has(machine_file, run_script):
    checks = """
        from hip import hip
        for device, architecture, code in [(0, "gfx942", 0), (1, "gfx1100", 801)]:
            hip.hipSetDevice(device)
            properties = hip.hipGetDeviceProperties(device)[1]
            assert properties.gcnArchName == architecture
            assert properties.memoryPoolsSupported == (code == 0)
            assert int(hip.hipMallocAsync(8, None)[0]) == code
            assert int(hip.hipDeviceGetDefaultMemPool(device)[0]) == code
        from vramlab import gpu
        from vramlab.gpu.errors import NotSupported
        gpu.load().create(2 << 20, 0)
        try:
            gpu.load().create(2 << 20, 1)
        except NotSupported:
            pass
        else:
            raise AssertionError("card 1 has no mapped memory")
        start()
        names = [smi.amdsmi_get_gpu_asic_info(card)["market_name"] for card in cards()]
        assert names == ["AMD Radeon RX 7900 XTX", "AMD Instinct MI300X"]
    """
    machine = machine_file("mi300x", "cards: {1: {base: rx7900xtx, vmm: no, pools: no}}")
    run_script(SMI["mi300x"] + checks, machine, devices=2)


def test_a_stored_machine_keeps_its_cards(machine_file):
    machine = load_machine(machine_file("h100", "cards: {1: {base: rtx3060}, 3: {vmm: off}}"))
    stored = Machine.model_validate(machine.model_dump(mode="json"))
    cards = [stored.for_card(number) for number in range(4)]
    assert [card.architecture for card in cards] == ["sm_90", "sm_86", "sm_90", "sm_90"]
    assert [card.vmm for card in cards] == [True, True, True, False]


@pytest.mark.parametrize("defects", ["refused-async-fills-pool", "[]"])
def test_what_a_refusal_leaves_in_the_pool_can_be_had_back(machine_file, run_script, defects):
    pytest.importorskip("cuda.bindings")
    source = f"""
        from cuda.bindings import driver as cu
        cu.cuInit(0)
        cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(0)[1])
        pool, before = cu.cuDeviceGetDefaultMemPool(0)[1], cu.cuMemGetInfo()[1]
        for give_back in (lambda: cu.cuMemPoolTrimTo(pool, 0), cu.cuCtxSynchronize):
            assert cu.cuMemAllocAsync(2 * before, 0)[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
            assert cu.cuMemGetInfo()[1] == {"before" if defects == "[]" else 0}
            give_back()
            assert cu.cuMemGetInfo()[1] == before
    """
    run_script(source, machine_file("h100", f"memory: 1 GiB\ndefects: {defects}"))


@pytest.mark.parametrize(
    ("base", "keys", "problem"),
    [
        ("h100", "chunk: 64 MB", "3:8: chunk must be 0, or a multiple of 2 MiB"),
        ("h100", "chunk: 2 MiB", "3:8: .*from 4 MiB up"),
        ("h100", "chunk: 2 GiB", "3:8: chunk should be less"),
        ("h100", "stream_cost: lots", "3:14: .*lots"),
        ("h100", "hardware_queues: 0", "3:18: hardware_queues should be greater"),
        ("h100", "neighbour: {memory: 0, listed: nowere}", "did you mean 'nowhere'"),
        ("h100", "cards: {0: {vmm: no}}", "3:8: cards takes 1 to 7, not 0"),
        ("h100", "cards: {1: {base: rtx306}}", "3:19: .*did you mean 'rtx3060'"),
        ("h100", "cards: {1: {base: mi300x}}", "card 1 must be a cuda card"),
        ("h100", "cards: {1: {architecture: gfx942}}", "starts with 'sm_'"),
        ("h100", "cards: {1: {memory: 1 MiB}}", "3:21: memory should be greater"),
        ("h100", "cards: {1: {memory: 1 GiB}}\nneighbour: {cards: 1, memory: 2 GiB}", "less than"),
        ("h100", "smi: broken", "3:6: smi should be on or off"),
        ("h100", "driver_version: 580.65.06", "3:17: .*CUDA's version, such as 13.0"),
        ("mi300x", "driver_version: 7", "3:17: .*HIP's version"),
        ("h100", 'smi_driver_version: "5\\0"', "3:21: .*one line of ASCII"),
    ],
)
def test_a_bad_value_is_named(machine_file, base, keys, problem):
    with pytest.raises(UsageError, match=problem):
        load_machine(machine_file(base, keys))
