"""Views of the engine's padded blocks."""

from fastmlp._core.records import Array, Placement


def view(block: Array, place: Placement, shape: tuple[int, ...]) -> Array:
    start, rows, columns, stride = place
    if rows == 1:  # which may hold a matrix, row after row
        return block[start : start + columns].reshape(shape)
    return block[start : start + rows * stride].reshape(rows, stride)[:, :columns]
