"""How much to run at once."""

from dataclasses import dataclass

from lensheads.models.adapter import ModelAdapter


@dataclass(frozen=True)
class Budget:
    """Sizes in tokens, which suit the device. They change speed and memory, never the scores."""

    chunk: int  # of a prefill step that continues a cache
    short: int  # the longest context that is batched with others
    batch: int  # rows times length, in one batch

    @classmethod
    def of(cls, adapter: ModelAdapter) -> "Budget":
        return cls(1024, 256, 4096) if adapter.device.type == "cpu" else cls(8192, 1024, 32768)

    def rows(self, held: int, length: int) -> int:
        """How many probes of this length to run at once, on a past of `held` tokens."""
        return max(1, min(self.batch // 4 // max(1, length - held), 2 * self.batch // length))
