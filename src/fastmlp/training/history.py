"""The record of a `fit` call."""

from dataclasses import dataclass, field
from typing import Any, Literal

from fastmlp._checks.extras import require

StopReason = Literal["epochs", "patience", "callback", "tolerance", "stalled"]


@dataclass
class History:
    """One entry for each epoch.

    Attributes:
        loss: The mean of the batches' losses, each taken before its update.
        validation_loss: The loss on the validation data after the epoch; empty without any.
        validation_metric: The chosen metric likewise; empty if that is the loss.
        best_epoch: The index of the epoch whose weights the network keeps; None without validation.
        stop_reason: Why the run ended: it did all its "epochs", its "patience" ran out, or a
            "callback" said so; or a full-batch optimizer met its "tolerance", or "stalled" where
            rounding hides any lower loss. None while it goes on.

    Examples:
        >>> history = fm.MLP([1, 1]).fit([[1], [2]], [2, 4], epochs=5)
        >>> len(history.loss), history.stop_reason
        (5, 'epochs')
    """

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    validation_metric: list[float] = field(default_factory=list)
    best_epoch: int | None = None
    stop_reason: StopReason | None = None

    def plot(self, ax: Any = None) -> Any:
        """Draw the losses. It needs the `plot` extra.

        Args:
            ax: matplotlib axes; new ones by default.

        Returns:
            The axes.

        Examples:
            >>> fm.MLP([1, 1]).fit([[1], [2]], [2, 4]).plot().get_xlabel()
            'epoch'
        """
        if ax is None:
            ax = require("matplotlib.pyplot", "plot").subplots()[1]
        for label, losses in (("training", self.loss), ("validation", self.validation_loss)):
            if losses:
                marker = "." if len(losses) < 30 else None
                ax.plot(range(1, len(losses) + 1), losses, marker=marker, label=label)
        if self.best_epoch is not None:
            ax.axvline(self.best_epoch + 1, color="gray", linestyle=":", label="best epoch")
        losses = self.loss + self.validation_loss
        if losses:
            ax.set_yscale("log" if 0 < 20 * min(losses) < max(losses) else "linear")
            ax.legend()
        ax.set(xlabel="epoch", ylabel="loss")
        ax.xaxis.get_major_locator().set_params(integer=True)
        return ax
