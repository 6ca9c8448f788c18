import numpy as np
import pandas as pd
import pytest


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def people():
    """A table whose cost is 3 * age + 50 for smokers + noise of sd 5, saved as people.csv."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "person": np.arange(400) // 2,
            "age": random.integers(18, 90, 400),
            "smoker": random.choice(["no", "yes"], 400),
        }
    )
    frame["cost"] = 3 * frame.age + 50 * (frame.smoker == "yes") + random.normal(0, 5, 400)
    frame.to_csv("people.csv", index=False)
    return frame
