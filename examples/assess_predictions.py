"""Is one model's tail really better than another's, and who is in that tail?

Two least-squares fits stand in for models from any tool. Each patient has four visits, so the
intervals treat patients, not rows, as independent. The report goes to a temporary folder.
"""

from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from riskzoo_core import assess

rng = np.random.default_rng(0)
patient = np.arange(8000) // 4
rural = (rng.random(2000) < 0.1)[patient]
dose = rng.normal(size=8000)
response = (
    np.where(rural, -dose, dose) + rng.normal(0, 0.3, 2000)[patient] + rng.normal(0, 0.3, 8000)
)
train, test = patient < 1000, patient >= 1000

losses = {}
for name, weights in {"pooled": np.ones(8000), "reweighted": np.where(rural, 3.0, 1.0)}.items():
    line = np.polyfit(dose[train], response[train], 1, w=np.sqrt(weights[train]))
    losses[name] = (np.polyval(line, dose[test]) - response[test]) ** 2

result = assess(
    losses,
    ["mean", "cvar:alpha=0.05"],
    groups={"area": np.where(rural, "rural", "urban")[test]},
    clusters=patient[test],
)
print(result, *result.conclusions(), result.worst_rows(count=3), sep="\n\n")

report = Path(mkdtemp(), "report.html")
result.write_report(report)
print(f"\nWrote {report}")
