"""A progress bar that costs a short fit nothing."""

import sys
import time
from typing import Any

from fastmlp.training.history import History

_PATIENCE_SECONDS = 1.0


def _is_watched() -> bool:
    stream = sys.stderr
    # A redirect to a logger may have nothing but `write`.
    is_terminal = hasattr(stream, "isatty") and stream.isatty()
    return is_terminal or type(stream).__module__.startswith("ipykernel")


class Progress:
    """Shown always (True), never (False), or to a person once the work proves long (None)."""

    def __init__(self, total: int | None, show: bool | None, unit: str = "epoch") -> None:
        self.total, self.show, self.unit = total, show, unit
        self.done = 0
        self.started = time.monotonic()
        self.bar: Any = None
        if show:
            self._open()

    def _open(self) -> None:
        from tqdm import tqdm

        self.bar = tqdm(total=self.total, initial=self.done, unit=self.unit, dynamic_ncols=True)

    def advance(self, history: History, count: int = 1) -> None:
        if self.show is None and time.monotonic() - self.started > _PATIENCE_SECONDS:
            self.show = _is_watched()
            if self.show:
                self._open()
        self.done += count
        if self.bar is not None:
            curves = {"loss": history.loss, "validation": history.validation_loss}
            latest = {name: curve[-1] for name, curve in curves.items() if curve}
            self.bar.set_postfix(latest, refresh=False)
            self.bar.update(count)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
