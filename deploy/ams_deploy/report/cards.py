"""A card for each model: its data, its calibration and its cost."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ams.errors import FormatError
from ams.model.file import read_model
from ams.model.network import Model
from ams.store.catalog import Entry
from ams.uq.confidence import CONFIDENCE
from ams_deploy.models import is_provisional
from ams_deploy.status.formatting import LabelledRows, tolerance_text
from ams_deploy.status.records import DomainStatus
from ams_deploy.status.units import date, duration

_COUNT = "{:,.0f}".format
# For each part of a card: the keys of a model's metadata, with their labels and forms.
_FACTS: dict[str, dict[str, tuple[str, Callable[[float], str]]]] = {
    "Data": {
        "training_rows": ("rows trained on", _COUNT),
        "calibration_rows": ("rows calibrated on", _COUNT),
        "replaced": ("replaced model", _COUNT),
    },
    "Calibration": {
        "accepted": ("rows accepted", _COUNT),
        "violations": ("of them violating", _COUNT),
        "bound": (f"bound at {CONFIDENCE:.0%}", "{:.2%}".format),
        "answered": ("share answered", "{:.1%}".format),
    },
    "Cost": {"seconds": ("training took", duration)},
}
_OWN_KEYS, _OWN_LETTERS = 12, 200


@dataclass(frozen=True)
class ModelSummary:
    """A model's card in the report: its badges, and a table under each heading."""

    version: int
    badges: list[str]
    parts: dict[str, LabelledRows]


def summarise_model(entry: Entry, domain: DomainStatus) -> ModelSummary:
    metadata, parts = dict(entry.metadata), {title: LabelledRows() for title in _FACTS}
    parts["Data"].append(("stored", date(entry.created)))
    for title, facts in _FACTS.items():
        for key, (words, form) in facts.items():
            if type(metadata.get(key)) in (int, float) and 0 <= metadata[key] < 1e30:
                parts[title].append((words, form(metadata.pop(key))))
    provisional = False
    try:
        model = read_model(entry.path)
        if provisional := is_provisional(model):
            parts["Calibration"].clear()  # without a threshold, its figures mean nothing
        parts["Calibration"] += [
            ("threshold", _threshold(model)),
            ("for", tolerance_text(model.tolerance)),
        ]
        parts["Cost"] += _size(model)
        if model.card.laws or model.card.bounds:
            parts["Kept in every answer"] = [
                *(("law", _truncated(law)) for law in model.card.laws),
                *(("bound", _truncated(bound)) for bound in model.card.bounds),
            ]
    except FormatError as error:
        parts["Cost"].append(("file", str(error)))
    if "round" not in metadata and metadata:  # a user has added it
        parts["Metadata"] = [
            (_truncated(key), _truncated(value)) for key, value in metadata.items()
        ][:_OWN_KEYS]
    in_use = domain.model and domain.model.version == entry.version
    badges = {
        "in use": in_use,
        "pinned": in_use and domain.model and domain.model.pinned,
        "provisional": provisional,
        "served this run": entry.version in domain.stats.models,
        "withdrawn": entry.version in domain.stats.withdrawn,
    }
    return ModelSummary(entry.version, [name for name, holds in badges.items() if holds], parts)


def _threshold(model: Model) -> str:
    if model.threshold is None:
        return "none"
    if is_provisional(model):
        return "none passed calibration; it answers nothing until a rank's audits find one"
    if not (model.estimates_error and abs(model.threshold) < 10):
        return f"{model.threshold:.3g}"
    share = f"{math.exp(model.threshold):.0%} of the tolerance"  # of the error to expect
    return f"{share}, between the members" if model.ensemble else share


def _size(model: Model) -> LabelledRows:
    gate = (*model.gate.error_estimator, model.gate.whitening) if model.gate else ()
    shapes = dict.fromkeys(  # each once
        "-".join(map(str, [model.schema.n_inputs, *(layer.bias.size for layer in layers)]))
        for layers in model.members
    )
    products = sum(layer.weight.size for layers in (*model.members, gate) for layer in layers)
    size = [("layers", " and ".join(shapes)), ("multiply-adds a row", f"{products:,}")]
    if model.ensemble:
        size += [("members", "2"), ("exact rows searched", _COUNT(model.ensemble.neighbours))]
    return size


def _truncated(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _OWN_LETTERS else f"{text[:_OWN_LETTERS]}…"
