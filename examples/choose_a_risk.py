"""Let validation rows choose the risk for a table in which a small group costs far more."""

import numpy as np
import pandas as pd

from riskzoo_core import registry
from riskzoo_experiments import compare

rng = np.random.default_rng(0)
frame = pd.DataFrame({"age": rng.uniform(20, 80, 5000), "visits": rng.poisson(3, 5000)})
frame["band"] = np.where(frame.age > 75, "over 75", "up to 75")
frame["cost"] = (
    20 * frame.age + 90 * frame.visits + 900 * (frame.age > 75) + rng.normal(0, 50, 5000)
)

table = registry.get("table", path=frame, target="cost", groups=["band"], drop=["band"])
comparison = compare(table, goal="cvar:alpha=0.05")
print(comparison)
print(comparison.winner.run.predict(frame.head(3)))
