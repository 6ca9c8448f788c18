"""The figures of the pages on images and wrong labels. It downloads ResNet-18, and needs cleanlab.

Run ``python -m benchmarks._image_quality groups|labels|noise``. The first run of each takes minutes
for the features, which are then cached.
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from riskzoo_core import find_wrong_labels, registry, train
from riskzoo_experiments import compare
from riskzoo_training import load_data

FASHION, NOISE = "fashion_mnist:limit=5000", "label_noise:rate=0.4"
FEATURES = f"image_features:dataset=({FASHION})"
SEEDS = range(3)


def groups() -> None:
    """Worst-group accuracy on the colored task, with groups in all rows or in validation only."""
    script, found = Path(__file__).parents[1] / "examples" / "colored_fashion.py", []
    for seed in SEEDS:
        with TemporaryDirectory() as folder:
            subprocess.run([sys.executable, script, folder, f"--seed={seed}"], check=True)
            for column in ("color", "known_color"):
                data = registry.get(
                    "table",
                    path=f"{folder}/metadata.csv",
                    target="label",
                    images="file",
                    groups=["label", column],
                    split_by="split",
                    validation_values="validation",
                    test_values="test",
                ).load(seed)
                start, result = time.process_time(), compare(data, jobs=1)
                row = {
                    s.name: result.on_test(s.name, result.goal.given)["value"]
                    for s in result.models
                }
                row |= {"winner": row[result.winner.name], "CPU s": time.process_time() - start}
                found.append({"groups": column, "seed": seed, **row})
    print(pd.DataFrame(found).set_index(["groups", "seed"]).T.round(3).to_string())


def cleanlab_order(inputs: np.ndarray, labels: np.ndarray, c: float) -> tuple[np.ndarray, int]:
    """Rank and count as cleanlab's tutorials do, from a cross-validated logistic regression."""
    from cleanlab import count, rank
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import scale

    model = LogisticRegression(C=c, max_iter=400)
    shares = cross_val_predict(model, scale(inputs), labels, method="predict_proba")
    order = rank.get_label_quality_scores(labels, shares).argsort()
    return order, count.num_label_issues(labels, shares)


def labels() -> None:
    """Precision at the true count, and the estimated count. cleanlab also gets a strong penalty."""
    truth = load_data(FEATURES, None, (), None, 0).splits["train"].targets.numpy()
    for seed in SEEDS:
        data = load_data(FEATURES, None, [NOISE], None, seed)
        rows = data.splits["train"]
        wrong, found = rows.targets.numpy() != truth, find_wrong_labels(data)
        lists = {"riskzoo": (pd.Index(rows.ids).get_indexer(found.rows["row"]), found.count)}
        for c in (1, 0.001):
            lists[f"cleanlab, C={c}"] = cleanlab_order(rows.inputs.numpy(), rows.targets.numpy(), c)
        for name, (order, count) in lists.items():
            precision = wrong[order[: wrong.sum()]].mean()
            print(f"seed {seed}, {name}: {precision:.3f}, {count} for {wrong.sum()}", flush=True)


def noise() -> None:
    """Default ``compare`` on noisy labels, against networks that stop early on the mean loss."""
    print(compare(FASHION, shifts=[NOISE]), flush=True)
    for model in ("mlp", "convnet"):
        run = train(FASHION, model=model, shifts=[NOISE], epochs=15)
        print(model, run.outcomes["test"].correct.mean(), flush=True)


if __name__ == "__main__":
    {"groups": groups, "labels": labels, "noise": noise}[sys.argv[1]]()
