"""Predict rents, with intervals, from a raw table that has text, dates and gaps."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fastmlp

PRICE_PER_SQUARE_METRE = {"centre": 24.0, "harbour": 19.0, "old town": 16.0, "suburb": 11.0}


def make_flats(count: int) -> tuple[pd.DataFrame, pd.Series]:
    rng = np.random.default_rng(0)
    flats = pd.DataFrame(
        {
            "district": rng.choice(list(PRICE_PER_SQUARE_METRE), count),
            "area": rng.uniform(25, 140, count),
            "balcony": rng.random(count) < 0.4,
            "listed": rng.choice(pd.date_range("2022-01-01", "2024-12-31"), count),
        }
    )
    inflation = 1.05 ** (flats.listed.dt.year - 2022)
    rent = (
        flats.area * flats.district.map(PRICE_PER_SQUARE_METRE) + 90 * flats.balcony
    ) * inflation
    flats.loc[rng.random(count) < 0.05, "area"] = np.nan
    return flats, rent * rng.lognormal(0, 0.08, count)


def main() -> None:
    flats, rent = make_flats(4000)
    model = fastmlp.TabularRegressor(quantiles=[0.05, 0.95], random_state=0)
    model.fit(flats[:3000], rent[:3000])

    new_flats, true_rent = flats[3000:], rent[3000:]
    low, high = model.predict_quantiles(new_flats).T
    print(f"R² on new flats: {model.score(new_flats, true_rent):.3f}")
    print(f"Rents inside the 90% interval: {true_rent.between(low, high).mean():.1%}")

    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "rent.safetensors")
        loaded = fastmlp.load(Path(folder) / "rent.safetensors")
    flat = {"district": "harbour", "area": 60, "balcony": True, "listed": "2024-06-01"}
    print(f"Rent for {flat}: {loaded.predict([flat])[0]:.0f}")


if __name__ == "__main__":
    main()
