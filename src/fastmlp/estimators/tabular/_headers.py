"""Finds columns by their names."""

import difflib
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from ._cells import fold
from ._column_types import Column
from ._frames import Frame
from ._messages import tell


def find_columns(columns: Sequence[Column], frame: Frame) -> dict[str | int, int]:
    """Where each of the fit's columns is in the frame. An empty one need not be there."""
    names = [column.name for column in columns]
    if frame.names is None or isinstance(names[0], int):
        if frame.n_columns != len(names):
            raise ValueError(
                f"X has {frame.n_columns} features, but fastmlp is expecting {len(names)} "
                "features as input."
            )
        if frame.names is None and isinstance(names[0], str):
            tell("X has no column names, so its columns are taken in the order of the fit.")
        return {name: at for at, name in enumerate(names)}
    place: dict[str | int, int] = {name: at for at, name in enumerate(frame.names)}
    if len(place) < frame.n_columns:
        refuse_repeats([name for name in frame.names if name in names])
    absent = [str(one.name) for one in columns if one.kind != "empty" and one.name not in place]
    spare = [name for name in frame.names if name not in names] if absent else []
    for name in absent:
        fits = [other for other in spare if fold(other) == fold(name)]
        if len(fits) != 1 or sum(fold(other) == fold(name) for other in absent) > 1:
            near = fits or difflib.get_close_matches(name, spare, cutoff=0.5) or spare[:3]
            lacking = [other for other in absent if other not in place]
            raise ValueError(
                f"X lacks columns that were there at fit: {lacking}."
                + f" Instead it has {near}." * bool(near)
            )
        place[name] = place[fits[0]]
    return place


def positions_of(chosen: Collection[str | int], names: Sequence[str | int]) -> set[int]:
    """The columns meant by names, positions or a mask."""
    chosen = [chosen] if isinstance(chosen, str) else list(chosen)
    if chosen and all(isinstance(one, bool | np.bool_) for one in chosen):
        if len(chosen) != len(names):
            raise ValueError(f"The categorical mask has {len(chosen)} entries, not {len(names)}.")
        return {at for at, is_chosen in enumerate(chosen) if is_chosen}
    position_of = {name: at for at, name in enumerate(names)}
    if unknown := [one for one in chosen if one not in names and one not in range(len(names))]:
        raise ValueError(f"X lacks the categorical columns {unknown}.")
    for one in chosen:
        if not isinstance(one, str) and position_of.get(str(one), one) != one:
            raise ValueError(
                f"The categorical column {one} could be a position or a name. Name it as text."
            )
    return {position_of[one] if isinstance(one, str) else one for one in chosen}


def refuse_repeats(names: Sequence[str | int]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"X has several columns of the same name: {repeated}.")
