"""The lists behind `MLP.weights` and `MLP.biases`."""

from typing import Any, NoReturn

from fastmlp._checks import arrays
from fastmlp._core.records import Array
from fastmlp._model.state import State


class Views(list[Array]):
    """Views of parameters. Assigning to an item copies into it, so that no write is lost."""

    def __init__(self, name: str, views: list[Array], state: State) -> None:
        super().__init__(views)
        self._name, self._state = name, state

    def __setitem__(self, index: Any, given: Any) -> None:
        places = range(len(self))[index]
        places, given = (places, list(given)) if isinstance(places, range) else ([places], [given])
        if len(given) != len(places):
            raise ValueError(f"expected {len(places)} arrays of {self._name}, not {len(given)}")
        # Copied first, in case they are views of each other, as in a swap.
        checked = [
            arrays.parameters(f"{self._name}[{i}]", array, self[i].shape, self[i].dtype).copy()
            for i, array in zip(places, given, strict=True)
        ]
        with self._state.writing():
            for i, array in zip(places, checked, strict=True):
                self[i][...] = array

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"the layers are fixed; rearrange list(net.{self._name}) instead")

    __delitem__ = append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles are plain lists, with no tie to the network."""
        return list, (list(self),)
