"""Progress bars, in a terminal or a notebook.

In a notebook the bar is a line of text that is redrawn in place, and empty when the job ends.
A widget would need its kernel, and shows an error once the notebook is opened again.
"""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(label: str, total: int, tokens: int, *, shown: bool = True) -> Any:
    """A bar that appears at once for a long job, and otherwise only if the job drags."""
    delay = 0 if tokens > 4000 else 2
    return text_bar(desc=label, total=total, delay=delay, disable=not shown)


def text_bar(*arguments: Any, **options: Any) -> Any:
    """A tqdm bar that leaves nothing behind. It takes tqdm's arguments."""
    place: dict[str, Any] = {"file": sys.stderr}
    if _in_notebook():
        place = {"file": _NotebookLine(), "position": 0, "ncols": 80, "ascii": False}
    return tqdm(*arguments, **options | place | {"leave": False})


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _NotebookLine:
    """A file for tqdm: each line that it writes replaces the last, in one output of the cell."""

    def __init__(self) -> None:
        self._output: Any = None

    def write(self, text: str) -> None:
        if not text:  # tqdm writes nothing, to see whether the file is open
            return
        line = {"text/plain": text.strip()}
        if self._output is not None:
            self._output.update(line, raw=True)
        elif text.strip():
            self._output = sys.modules["IPython"].display.display(line, raw=True, display_id=True)

    def flush(self) -> None:
        pass
