"""Show which columns of a raw table matter, by shuffling each in turn."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.inspection import permutation_importance

import fastmlp

PRICE_PER_SQUARE_METRE = {"centre": 24.0, "harbour": 19.0, "old town": 16.0, "suburb": 11.0}


def make_flats(count: int) -> tuple[pd.DataFrame, pd.Series]:
    """The door's colour and the house number have no effect."""
    rng = np.random.default_rng(0)
    flats = pd.DataFrame(
        {
            "district": rng.choice(list(PRICE_PER_SQUARE_METRE), count),
            "area": rng.uniform(25, 140, count),
            "floor": rng.integers(0, 9, count),
            "balcony": rng.random(count) < 0.4,
            "door colour": rng.choice(["red", "green", "black"], count),
            "house number": rng.integers(1, 200, count),
        }
    )
    rent = flats.area * flats.district.map(PRICE_PER_SQUARE_METRE)
    return flats, rent + 35 * flats.floor + 120 * flats.balcony + rng.normal(0, 50, count)


def main() -> None:
    flats, rent = make_flats(3000)
    model = fastmlp.TabularRegressor(random_state=0).fit(flats[:2000], rent[:2000])

    # On rows that the model has not seen, so that memorised noise does not count.
    found = permutation_importance(
        model, flats[2000:], rent[2000:], scoring="neg_root_mean_squared_error", random_state=0
    )
    harm = pd.Series(found.importances_mean, flats.columns).sort_values()
    for column, added_error in harm[::-1].items():
        print(f"{column + ':':14}{added_error:6.1f}")

    figure, ax = plt.subplots(figsize=(6.4, 3), layout="constrained")
    ax.bar_label(ax.barh(harm.index, harm), fmt="{:z.0f}", padding=3)
    ax.set(title="Which columns decide the rent", xlabel="Error added by shuffling the column (€)")
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig("importance.png", dpi=120)
    print("Wrote importance.png")


if __name__ == "__main__":
    main()
