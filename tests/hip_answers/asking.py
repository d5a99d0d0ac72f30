"""What a question can say, and how its answer is written.

A question is a line of Python statements. One that is an expression adds a word to the answer; an
assignment adds none. A `hip...` call gives its status, and after a success each output that was
asked for, as in `0:256`. The other names make what a call needs, and must succeed.
"""

import ast
import ctypes
import mmap
import struct
from typing import NamedTuple

KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30


class Output(NamedTuple):
    show: object
    filler: int = 0


CONSTANTS = {
    "KiB": KiB,
    "MiB": MiB,
    "GiB": GiB,
    "null": 0,
    "NO_DEVICE": 9,
    "LEGACY": 1,
    "PER_THREAD": 2,
    "HOST_HOST": 0,
    "TO_DEVICE": 1,
    "TO_HOST": 2,
    "ON_DEVICE": 3,
    "INFERRED": 4,
    "THRESHOLD": 4,
    "RESERVED": 5,
    "RESERVED_HIGH": 6,
    "USED": 7,
    "USED_HIGH": 8,
    "OUT": Output(None),  # a place for a result that varies
    "INT": Output(lambda word: ctypes.c_int(word).value),
    "SIZE": Output(int),
    "PTR": Output(lambda word: "set" if word else "null"),
    "WORD": Output(hex, filler=0xAA),  # shows how many bytes are written
}


class SetupError(Exception):
    pass


class Vocabulary:
    def __init__(self, library):
        self._library, self._kept = library, []

    def answer(self, question):
        names, words = _Names(self), []
        try:
            for statement in ast.parse(question).body:
                source = ast.unparse(statement)
                if isinstance(statement, ast.Expr):
                    words.append(str(eval(source, {}, names)))
                else:
                    exec(source, {}, names)
        except SetupError as error:
            words.append(f"({error})")
        return " ".join(words)

    def call(self, function, *arguments):
        outputs = [
            (given, self._keep(bytes([given.filler]) * 4 * KiB))
            for given in arguments
            if isinstance(given, Output)
        ]
        places = (address for _, address in outputs)
        words = [next(places) if isinstance(given, Output) else given for given in arguments]
        status = self._library[function](*map(ctypes.c_uint64, words))
        shown = [out.show(_word_at(at)) for out, at in outputs if out.show and not status]
        return ":".join(map(str, [status, *shown]))

    def _must(self, function, *arguments):
        if status := self._library[function](*map(ctypes.c_uint64, arguments)):
            raise SetupError(f"{function} gave {status}")

    def _make(self, function, *arguments):
        self._must(function, out := self.word(0), *arguments)
        return _word_at(out)

    def _keep(self, content):
        self._kept.append(ctypes.create_string_buffer(content, len(content) + 128))
        return ctypes.addressof(self._kept[-1])

    # Arguments

    def word(self, value):
        return self._keep(struct.pack("q", value))

    def text(self, value):
        return self._keep(value.encode())

    def location(self, device=0, place=1):
        return self._keep(struct.pack("2i", place, device))

    def access(self, device=0, flags=3, place=1, times=1):
        return self._keep(struct.pack("3i", place, device, flags) * times)

    def wanted(self, device=0, *, kind=1, sharing=0, place=1, limit=0):
        """The properties of a physical allocation or of a pool, which begin alike."""
        return self._keep(struct.pack("4i2Q", kind, sharing, place, device, 0, limit))

    # Memory and objects

    def pageable(self, size=MiB):
        self._kept.append(pages := mmap.mmap(-1, size + 4 * KiB, access=mmap.ACCESS_COPY))
        return ctypes.addressof(ctypes.c_char.from_buffer(pages))

    def registered(self, size=MiB, flags=0):
        self._must("hipHostRegister", address := self.pageable(2 * size), size, flags)
        return address

    def pinned(self, size=MiB, flags=0):
        return self._make("hipHostMalloc", size, flags)

    def block(self, size=MiB):
        return self._make("hipMalloc", size)

    def flagged_block(self, flags, size=MiB):
        return self._make("hipExtMallocWithFlags", size, flags)

    def pooled(self, size=MiB, pool=None):
        return self._make("hipMallocFromPoolAsync", size, pool or self.default_pool(), 0)

    def default_pool(self):
        return self._make("hipDeviceGetDefaultMemPool", 0)

    def pool(self, **properties):
        return self._make("hipMemPoolCreate", self.wanted(**properties))

    def reservation(self, size=16 * MiB):
        return self._make("hipMemAddressReserve", size, 0, 0, 0)

    def handle(self, size=2 * MiB, device=0):
        return self._make("hipMemCreate", size, self.wanted(device), 0)

    def mapping(self, count=1, size=2 * MiB, of=None):
        """Mappings side by side, open to device 0, at the start of eight times one's size."""
        start = self.reservation(8 * size)
        for address in range(start, start + count * size, size):
            self._must("hipMemMap", address, size, 0, of or self.handle(size), 0)
            self._must("hipMemSetAccess", address, size, self.access(), 1)
        return start

    def stream(self, priority=0):
        return self._make("hipStreamCreateWithPriority", 0, priority)

    def event(self, flags=0):
        return self._make("hipEventCreateWithFlags", flags)

    def finished_event(self, flags=0):
        self._must("hipEventRecord", event := self.event(flags), 0)
        self._must("hipEventSynchronize", event)
        return event

    # Readings

    def free_bytes(self, device=0):
        current = self._make("hipGetDevice")
        self._must("hipSetDevice", device)
        self._must("hipDeviceSynchronize")
        free_bytes = self._make("hipMemGetInfo", self.word(0))
        self._must("hipSetDevice", current)
        return free_bytes

    def taken(self, before, device=0):
        """MiB since an earlier reading, in steps of 64, which hides a runtime's own needs."""
        return 64 * round((before - self.free_bytes(device)) / (64 * MiB))

    def byte_at(self, address):
        self._must("hipDeviceSynchronize")
        return self._make("hipMemcpy", address, 1, CONSTANTS["INFERRED"])

    def pool_mib(self, pool, attribute):
        self._must("hipMemPoolGetAttribute", pool, attribute, out := self.word(0))
        return f"{_word_at(out) / MiB:g}"

    def described(self, address):
        """hipPointerGetAttributes: the type, the device, whether each address is set, the flags."""
        status = self.call("hipPointerGetAttributes", out := self.word(0), address)
        if status != "0":
            return status
        kind, device, on_device, on_host, _, flags = struct.unpack(
            "2i2QiI", ctypes.string_at(out, 32)
        )
        return f"0:{kind}:{device}:{int(on_device != 0)}:{int(on_host != 0)}:{flags}"


class _Names(dict):
    def __init__(self, vocabulary):
        super().__init__(CONSTANTS)
        self._vocabulary = vocabulary

    def __missing__(self, name):
        if name.startswith("hip"):
            return lambda *arguments: self._vocabulary.call(name, *arguments)
        return getattr(self._vocabulary, name)


def _word_at(address):
    return ctypes.c_uint64.from_address(address).value
