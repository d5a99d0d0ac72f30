"""What hipcc builds loads on virtual HIP, and what is not modelled says so."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from vramlab.virtual import launch
from vramlab.virtual.machines import load_machine

SOURCE = Path(__file__).with_name("programs") / "as_hipcc_builds.c"
TABLE = Path(__file__).parents[2] / "native" / "rocm" / "exports.map"
PRELUDE = """
from ctypes import *
hip = CDLL("libamdhip64.so.7")
address = lambda function: cast(function, c_void_p).value
"""


def build(output, library, *options):
    library = launch.library_dir("rocm") / library
    compiler = os.environ.get("CC", "cc")
    subprocess.run([compiler, SOURCE, "-o", output, library, "-Wl,-z,now", *options], check=True)
    return output


def run(*command):
    environment = launch.environment(load_machine("mi300x"), devices=2)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done


def run_python(source):
    return run(sys.executable, "-c", PRELUDE + textwrap.dedent(source))


def symbols(file, *options):
    """The kind of each, by `name@version`."""
    table = subprocess.check_output(["nm", "--dynamic", *options, file], text=True)
    return {row[-1].replace("@@", "@"): row[-2] for row in map(str.split, table.splitlines())}


@pytest.mark.parametrize("library", ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"])
def test_a_program_runs_up_to_its_launches(tmp_path, library):
    program = build(tmp_path / "program", library)
    assert {"hipMallocAsync@hip_5.1", "__hipRegisterVar@hip_4.2"} <= symbols(program).keys()
    done = run(program, "launch")
    assert done.stdout == "read 8\n<<<20, 21, 22>>> gave 801\n<<<10, 11, 12>>> gave 801\n"
    assert done.stderr == "vramlab: hipLaunchKernel failed: virtual GPUs cannot run device code\n"


def test_a_library_can_be_opened_and_closed_again(tmp_path):
    library = build(tmp_path / "library.so", "libamdhip64.so.6", "-shared", "-fPIC")
    done = run_python(f"""
        import _ctypes
        for _ in range(2):
            library = CDLL({str(library)!r})
            assert library.run(0) == 0
            _ctypes.dlclose(library._handle)
    """)
    assert (done.stdout, done.stderr) == ("read 8\n" * 2, "")


@pytest.mark.parametrize(("words", "status"), [([], 0), (["launch"], 3)])
def test_check_is_spoilt_by_a_launch_and_not_by_registration(tmp_path, words, status):
    program = build(tmp_path / "program", "libamdhip64.so.7")
    command = [sys.executable, "-m", "vramlab", "exec", "--machine=mi300x", "--check", "--"]
    done = subprocess.run([*command, program, *words], capture_output=True, text=True, timeout=60)
    assert done.returncode == status, done.stderr


def test_the_libraries_export_the_table_and_only_hip_6_has_the_compiler():
    sections = re.findall(r"(hip_[\d.]+) \{(.*?)\}", TABLE.read_text(), re.DOTALL)
    table = {f"{n}@{version}" for version, text in sections for n in re.findall(r"(\w+);", text)}
    compiler = {name for name in table if name.startswith("hiprtc")}
    for major, expected in [(6, table), (7, table - compiler)]:
        found = symbols(launch.library_dir("rocm") / f"libamdhip64.so.{major}", "--defined-only")
        assert {name for name, kind in found.items() if kind in "TW"} == expected


def test_each_refusal_is_not_supported_and_named_once():
    found = symbols(launch.library_dir("rocm") / "libamdhip64.so.7", "--defined-only")
    refused = [name.partition("@")[0] for name, kind in found.items() if kind == "W"]
    assert "hipGraphCreate" in refused
    done = run_python(f"""
        for name in {refused} * 2:
            assert (hip[name](), hip.hipGetLastError()) == (801, 801), name
    """)
    assert re.findall(r"vramlab: (\w+) failed", done.stderr) == refused


def test_functions_without_a_status_give_no_garbage():
    run_python("""
        hip6 = CDLL("libamdhip64.so.6")
        for name in '''hipApiName hipGetCmdName hipKernelNameRef hipKernelNameRefByPtr
                amd_dbgapi_get_build_name amd_dbgapi_get_git_hash hiprtcGetErrorString'''.split():
            assert CFUNCTYPE(c_char_p, c_int)((name, hip6))(11).isascii(), name
        assert (hip.amd_dbgapi_get_build_id(), hip6.hiprtcCreateProgram()) == (0, 11)
        header, size = c_char_p(), c_uint(5)
        hip.__hipGetPCH(byref(header), byref(size))
        assert (header.value, size.value) == (b"", 0)

        class Format(Structure):
            _fields_ = [("numbers", c_int * 5)]
        hip.hipCreateChannelDesc.restype = Format
        assert hip.hipCreateChannelDesc(1, 2, 3, 4, 5).numbers[:] == [1, 2, 3, 4, 5]
        stream = c_void_p()
        assert hip.hipSetDevice(1) == hip.hipStreamCreate(byref(stream)) == hip.hipSetDevice(0) == 0
        assert [hip.hipGetStreamDeviceId(s) for s in (stream, None, c_void_p(24))] == [1, 0, -1]
    """)


def test_halves_convert_as_ieee_754_says():
    run_python("""
        from struct import pack, unpack
        widen = CFUNCTYPE(c_float, c_uint16)(("__gnu_h2f_ieee", hip))
        narrow = CFUNCTYPE(c_uint16, c_float)(("__gnu_f2h_ieee", hip))
        for bits in [*range(0, 0x7BFF, 7), 0x3FF, *range(0x8000, 0xFBFF, 77)]:
            value, above = unpack("2e", pack("2H", bits, bits + 1))
            assert (widen(bits), narrow(value)) == (value, bits)
            assert narrow((value + above) / 2) == bits + bits % 2  # a tie goes to the even one
        assert [narrow(x) for x in (65519, 65520, widen(0xFC00), widen(0x7E00))] == [
            0x7BFF, 0x7C00, 0xFC00, 0x7E00]
    """)


def test_every_way_to_look_a_function_up_leads_to_the_one_that_is_hooked():
    run_python("""
        def find(finder, name, *arguments):
            function, missing = c_void_p(), c_int(-1)
            status = finder(name, byref(function), *arguments, byref(missing))
            return status, missing.value, function.value

        assert address(CDLL("libamdhip64.so.6").hipMalloc) == address(hip.hipMalloc)
        none, per_thread = c_uint64(0), c_uint64(2)
        for wanted, *question in [
            ("hipMalloc", hip.hipGetProcAddress, b"hipMalloc", 700, none),
            ("hipGetDeviceProperties", hip.hipGetProcAddress, b"hipGetDeviceProperties", 500, none),
            ("hipChooseDeviceR0600", hip.hipGetProcAddress, b"hipChooseDevice", 600, none),
            ("hipMemcpy", hip.hipGetDriverEntryPoint, b"hipMemcpy", none),
            ("hipMemcpy_spt", hip.hipGetDriverEntryPoint, b"hipMemcpy", per_thread),
            ("hipMemcpy_spt", hip.hipGetDriverEntryPoint_spt, b"hipMemcpy", none),
            ("hipMalloc", hip.hipGetDriverEntryPoint, b"hipMalloc", per_thread),
        ]:
            assert find(*question) == (0, 0, address(hip[wanted])), question
        assert find(hip.hipGetProcAddress, b"hipNothing", 700, none) == (1, 1, None)
    """)


def test_other_names_for_what_is_modelled_work():
    run_python("""
        Z, first, second, size, context, block = c_size_t, c_int(), c_int(), c_size_t(), *(
            c_void_p() for _ in range(2))
        old = create_string_buffer(792)
        assert hip.hipGetDeviceProperties(old, 0) == 0
        assert b"MI300X" in old.value and b"gfx942" in old.raw
        assert hip.hipDeviceComputeCapability(byref(first), byref(second), 1) == 0
        assert (first.value, second.value) == (9, 4)

        assert hip.hipCtxCreate(byref(context), 0, 1) == hip.hipGetStreamDeviceId(None) == 0
        assert hip.hipSetDevice(1) == hip.hipCtxDestroy(context) == 0
        assert hip.hipGetStreamDeviceId(None) == 1
        assert [hip.hipSetDevice(9), hip.hipExtGetLastError()] == [101, 101]
        hip.hipSetDevice(9), hip.hipSetDevice(0)
        assert (hip.hipExtGetLastError(), hip.hipGetLastError()) == (0, 101)

        first.value = 2
        for previous in (0, 2):
            assert hip.hipThreadExchangeStreamCaptureMode(byref(first)) == 0
            assert first.value == previous
        assert (hip.hipStreamGetCaptureInfo(None, byref(first), None), first.value) == (0, 0)

        pitch, rows = Z(), create_string_buffer(4)
        for element_bytes, status in [(3, 1), (4, 0)]:
            shape = Z(8), Z(2), element_bytes
            assert hip.hipMemAllocPitch(byref(block), byref(pitch), *shape) == status
        assert (hip.hipMemPtrGetInfo(block, byref(size)), size.value) == (0, 2 * pitch.value)
        assert hip.hipMemsetD2D8(block, pitch, 5, Z(2), Z(2)) == hip.hipDeviceSynchronize() == 0
        assert hip.hipMemset2D_spt(block, pitch, 6, Z(1), Z(2)) == 0
        assert hip.hipMemcpy2D_spt(rows, Z(2), block, pitch, Z(2), Z(2), 2) == 0
        assert list(rows.raw) == [6, 5, 6, 5]
    """)
