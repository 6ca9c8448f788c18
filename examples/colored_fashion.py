"""Write images whose color gives the label away in training, with a table that describes them.

As in Colored MNIST, the label says whether a Fashion-MNIST image is of the first five classes or of
the last five. In training, 95% of the first are red and 95% of the last are green. The validation
and test images have either color equally often.

    python colored_fashion.py colored
    riskzoo compare colored/metadata.csv --image file --target label --group label --group color \\
        --split-by split --validation-value validation --test-value test

The column ``known_color`` is blank in training, for the case in which groups are costly to label.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from riskzoo_core import registry

COLORS = {"red": (1.0, 0.3, 0.3), "green": (0.3, 1.0, 0.3)}
# The number of images, and the share of them whose color matches the label.
SPLITS = {"train": (2000, 0.95), "validation": (1000, 0.5), "test": (2000, 0.5)}

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", nargs="?", type=Path, default=Path("colored"))
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--first", nargs="+", type=int, default=range(5), help="class numbers")
parser.add_argument("--last", nargs="+", type=int, default=range(5, 10), help="class numbers")
options = parser.parse_args()

fashion = registry.get("fashion_mnist").load(seed=0)
pixels = fashion.splits["train"].inputs[:, 0].numpy()
classes = fashion.splits["train"].targets.numpy()
rng = np.random.default_rng(options.seed)
drawn = iter(rng.permutation(np.flatnonzero(np.isin(classes, [*options.first, *options.last]))))

(options.folder / "images").mkdir(parents=True, exist_ok=True)
rows = []
for split, (count, share) in SPLITS.items():
    for matches in rng.permutation(count) < share * count:
        number = next(drawn)
        label = "first" if classes[number] in options.first else "last"
        color = "red" if (label == "first") == matches else "green"
        file = f"images/{number}.png"
        tinted = pixels[number, :, :, None] * COLORS[color]
        Image.fromarray(tinted.astype(np.uint8)).save(options.folder / file)
        rows.append((file, label, color, "" if split == "train" else color, split))

table = pd.DataFrame(rows, columns=["file", "label", "color", "known_color", "split"])
table.to_csv(options.folder / "metadata.csv", index=False)
print(pd.crosstab([table["label"], table["color"]], table["split"]))
