"""One figure over time, in a fixed amount of memory however long the recording."""

from dataclasses import dataclass, field

_MAX_BUCKETS = 2048


@dataclass
class Series:
    # What the figure could rise to, if that is known.
    ceiling_bytes: int | None = None
    peak_bytes: int = 0
    _bucket_s: float = 0.01
    # The highest and the last value in each bucket of time.
    _buckets: dict[int, tuple[int, int]] = field(default_factory=dict)
    _by_writer: dict[int, int] = field(default_factory=dict)

    def add(self, time_s: float, writer: int, size_bytes: int) -> None:
        """Where several processes report the figure, it is the largest of their latest values."""
        self._by_writer[writer] = size_bytes
        self.peak_bytes = max(self.peak_bytes, size_bytes)
        self._put(time_s)

    def drop(self, time_s: float, writer: int) -> None:
        if self._by_writer.pop(writer, None) is not None and self._by_writer:
            self._put(time_s)

    def columns(self, duration_s: float, count: int) -> list[int | None]:
        """The highest value in each of `count` equal spans. None before the first reading."""
        spans: dict[int, list[tuple[int, int]]] = {}
        for index, bucket in sorted(self._buckets.items()):
            spans.setdefault(column_at(index * self._bucket_s, duration_s, count), []).append(
                bucket
            )
        columns: list[int | None] = []
        held = None
        for column in range(count):
            buckets = spans.get(column)
            columns.append(max(highest for highest, _ in buckets) if buckets else held)
            held = buckets[-1][1] if buckets else held
        return columns

    def _put(self, time_s: float) -> None:
        value = max(self._by_writer.values())
        self._merge(int(time_s / self._bucket_s), value, value)
        while len(self._buckets) > _MAX_BUCKETS:
            fine, self._buckets = self._buckets, {}
            self._bucket_s *= 2
            for index, (highest, last) in sorted(fine.items()):
                self._merge(index // 2, highest, last)

    def _merge(self, index: int, highest: int, last: int) -> None:
        self._buckets[index] = (max(highest, self._buckets.get(index, (0, 0))[0]), last)


def column_at(time_s: float, duration_s: float, count: int) -> int:
    return min(count - 1, int(count * time_s / duration_s)) if duration_s else 0
