"""Classification metrics by group, with intervals, against fairlearn's bootstrap."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import expit, softmax
from sklearn import metrics

from benchmarks.harness import Case
from riskzoo_core import assess


def many_classes(n: int = 10_000, classes: int = 1000) -> Case:
    shares = softmax(np.random.default_rng(0).normal(size=(n, classes)), 1)
    targets = np.arange(n) % classes

    def theirs() -> None:
        metrics.roc_auc_score(targets, shares, multi_class="ovr")
        metrics.precision_recall_fscore_support(targets, shares.argmax(1), zero_division=0)

    ours = partial(
        assess, None, ["auc", "recall", "precision"], targets=targets, probabilities=shares
    )
    job, size = "AUC, recall and precision, with intervals", f"{n:,} rows, {classes:,} classes"
    return Case(job, size, ours, "scikit-learn, without intervals", theirs, rounds=1)


def cases() -> Iterator[Case]:
    yield many_classes()
    try:
        from fairlearn.metrics import MetricFrame, false_positive_rate
    except ImportError:
        return
    theirs = {
        "accuracy": metrics.accuracy_score,
        "recall": metrics.recall_score,
        "precision": metrics.precision_score,
        "false_positive_rate": false_positive_rate,
    }
    rng = np.random.default_rng(0)
    # No interval could come from five resamples. Each more costs the peer many seconds.
    for n, resamples in [(10_000, 100), (1_000_000, 5)]:
        shares = expit(rng.normal(-1, 1.5, n))
        targets, labels = (rng.random(n) < shares).astype(int), (shares > 0.5).astype(int)
        groups = rng.choice([f"group {i}" for i in range(5)], n)
        for job, functions, given in [
            ("four metrics of labels", theirs, {"predictions": labels}),
            ("AUC", {"auc": metrics.roc_auc_score}, {"probabilities": shares}),
        ]:
            (predicted,) = given.values()
            frame = partial(MetricFrame, metrics=functions, y_true=targets, y_pred=predicted)
            frame = partial(frame, sensitive_features=groups)
            ours = partial(assess, None, list(functions), groups, targets=targets, **given)
            if n <= 10_000:
                found = [row["value"] for row in ours().records() if row["group"]]
                np.testing.assert_allclose(found, frame().by_group.to_numpy().ravel())
            yield Case(
                f"{job} by group, with intervals",
                f"{n:,} rows, 5 groups",
                ours,
                f"fairlearn MetricFrame, {resamples} resamples",
                partial(frame, n_boot=resamples, ci_quantiles=[0.025, 0.975], random_state=0),
                target=10,
                rounds=1,
            )
