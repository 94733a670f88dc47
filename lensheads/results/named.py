"""What every result that holds several named scores has in common."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from lensheads.errors import check_choice
from lensheads.results.scores import HeadScores


class NamedScores(Mapping[str, HeadScores]):
    """A mapping whose error for an unknown name lists the known ones."""

    _named: ClassVar[str]  # what a key is, for that error

    __eq__ = object.__eq__  # a Mapping's would compare tensors
    __hash__ = object.__hash__

    @property
    def _scores(self) -> dict[str, HeadScores]:
        raise NotImplementedError

    def __getitem__(self, name: str) -> HeadScores:
        check_choice(self._named, name, self._scores)
        return self._scores[name]

    def __contains__(self, name: object) -> bool:
        return name in self._scores

    def __iter__(self) -> Iterator[str]:
        return iter(self._scores)

    def __len__(self) -> int:
        return len(self._scores)

    def get(self, name: str, default: Any = None) -> Any:
        return self._scores.get(name, default)
