"""The real tables that boosting is measured on, from the folder named by ``RISKZOO_DATA``."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from riskzoo_core import registry

NUMBERS = ("california", "wages", "flights", "rand", "claims")
CLASSES = ("adult", "compas", "acs")
_GIVE_SPENDING_AWAY = (
    "outpdol drugdol suppdol mentdol inpdol totadm inpmis mentvis mdvis notmdvis lnmeddol binexp"
)


@dataclass(frozen=True)
class RealTable:
    """Training and test rows. Text and codes are pandas categories."""

    train: pd.DataFrame
    test: pd.DataFrame
    target: str
    group: str | None = None
    cluster: str | None = None
    base: str | None = None
    exposure: str | None = None

    def features(self, rows: pd.DataFrame) -> pd.DataFrame:
        roles = self.target, self.cluster, self.base, self.exposure
        return rows.drop(columns=[role for role in roles if role])

    @property
    def categories(self) -> list[str]:
        return list(self.features(self.train).select_dtypes("category"))

    def dataset(self, by_group: bool = False, with_base: bool = False, task: str | None = None):
        return registry.get(
            "table",
            path=self.train,
            test=self.test,
            target=self.target,
            groups=[self.group, self.target] if by_group else [],
            cluster=self.cluster,
            exposure=self.exposure,
            task=task,
            categorical=self.categories,
            base=self.base if with_base else None,
            drop=[self.base] if self.base and not with_base else [],
        )


def read(file: str) -> pd.DataFrame:
    return pd.read_csv(Path(os.environ["RISKZOO_DATA"], f"{file}.csv.gz"), skipinitialspace=True)


def divided(frame: pd.DataFrame, target: str, codes=(), is_test=None, **roles) -> RealTable:
    """Test on every fifth row, or cluster, from the first."""
    text = [c for c in frame if c != target and not pd.api.types.is_numeric_dtype(frame[c])]
    frame = frame.astype(dict.fromkeys([*text, *codes], "category")).reset_index(drop=True)
    if is_test is None:
        cluster = roles.get("cluster")
        is_test = (pd.factorize(frame[cluster])[0] if cluster else frame.index) % 5 == 0
    return RealTable(frame[~is_test], frame[is_test], target, **roles)


def load(name: str) -> RealTable:
    if name == "california":
        return divided(read("california-housing"), "median_house_value")
    if name == "wages":
        return divided(read("gss-wages").astype({"occ10": "Int64"}), "realrinc", ["occ10"])
    if name == "flights":
        return divided(read("nyc-flights")[::7].drop(columns="tailnum"), "arr_delay")
    if name == "rand":
        frame = read("rand-health").drop(columns=_GIVE_SPENDING_AWAY.split())
        return divided(frame, "meddol", cluster="zper")
    if name == "claims":
        frame = read("motor-claims")[::4].drop(columns=["id", "nclaims"])
        return divided(frame, "amount", ["postcode"])
    if name == "adult":
        train, test = read("adult-train"), read("adult-test")
        frame = pd.concat([train, test])
        frame["income"] = (frame.income == ">50K").astype(int)
        return divided(frame, "income", is_test=np.arange(len(frame)) >= len(train), group="sex")
    if name == "compas":
        return divided(read("compas").drop(columns="decile_score"), "two_year_recid", group="race")
    if name == "acs":
        frame = read("acs-employment").drop(columns="id")
        codes = frame.columns.difference(["AGEP", "employed", "predicted_probability"])
        return divided(frame, "employed", codes, group="DIS", base="predicted_probability")
    raise SystemExit(f"Unknown table {name}. Choose from {', '.join(NUMBERS + CLASSES)}.")


def catboost_inputs(table: RealTable, rows: pd.DataFrame) -> pd.DataFrame:
    """CatBoost takes no missing category, so a blank is a level."""
    features = table.features(rows)
    return features.assign(**{name: features[name].cat.codes for name in table.categories})


def fit_catboost(table: RealTable):
    from catboost import CatBoostRegressor

    threads = int(os.environ.get("OMP_NUM_THREADS", -1))
    model = CatBoostRegressor(verbose=0, allow_writing_files=False, thread_count=threads)
    inputs = catboost_inputs(table, table.train)
    return model.fit(inputs, table.train[table.target], cat_features=table.categories)
