import threading


class Allocator:
    def __init__(self, setup): ...

    def allocate(self, size_bytes, device, stream):
        threading.Event().wait()

    def free(self, address): ...
