"""Writes made-up click logs for the guides: a CSV file in logs/ for each of the last ten days."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

DAYS, ROWS, ADS = 10, 20_000, 300
SITES = np.array(["news", "sport", "games", "travel", "recipes", "weather"])

rng = np.random.default_rng(0)
appeal = rng.normal(0, 0.5, ADS)
# An ad does better on some sites than on others, which a linear model cannot learn.
fit = rng.normal(0, 0.7, (ADS, 2)) @ rng.normal(0, 1, (2, len(SITES)))

Path("logs").mkdir(exist_ok=True)
for day in range(DAYS):
    date = datetime.now(UTC).date() - timedelta(days=DAYS - day)
    ad, site = rng.integers(ADS, size=ROWS), rng.integers(len(SITES), size=ROWS)
    is_phone, price = rng.random(ROWS) < 0.6, rng.lognormal(3, 0.8, ROWS).round(2)
    logit = appeal[ad] + fit[ad, site] + 0.4 * is_phone - 0.5 * np.log(price) - 1
    seconds = np.sort(rng.integers(24 * 3600, size=ROWS))
    rows = {
        "request_id": [f"r{day * ROWS + row:06}" for row in range(ROWS)],
        "time": pd.Timestamp(date) + pd.to_timedelta(seconds, "s"),
        "site": SITES[site],
        "ad": [f"ad{each}" for each in ad],
        "device": np.where(is_phone, "phone", "desktop"),
        "price": price,
        "clicked": (rng.random(ROWS) < 1 / (1 + np.exp(-logit))).astype(int),
    }
    pd.DataFrame(rows).to_csv(f"logs/{date}.csv", index=False)
