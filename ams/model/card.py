"""The model card: where a model came from, and what was measured of it."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class TrainingRecord:
    """What the built-in trainer did, and needs to know to go on from this model."""

    held_from: int  # no model of the lineage has trained on a drawn row with this key or a later
    last_call: int  # the latest call that any of its rows came from
    box_margin: float  # how far the box reaches beyond the data, in scales of each input
    underfit: bool  # the next round should train a wider network
    curve: tuple[tuple[int, float], ...] = ()  # steps, and the median error in tolerances
    feedback: tuple[int, ...] = ()  # for each output, the input column that it feeds, or -1


@dataclass(frozen=True)
class CalibrationRecord:
    """Of `rows` held-out rows, the threshold accepted `accepted`, and `violations` violated."""

    rows: int
    accepted: int
    violations: int
    bound: float  # on the violation rate


@dataclass(frozen=True)
class Card:
    """Every part is optional: a model from `export_mlp` has an empty card."""

    # The store fills in these three. `metadata` is the catalog's, so that it can be rebuilt.
    domain: str | None = None
    version: int = 0
    metadata: dict[str, Any] = field(default_factory=dict)

    training_rows: int = 0
    training: TrainingRecord | None = None
    calibration: CalibrationRecord | None = None
    # The model's constraints in words, such as "y[0] + 2 y[3] is conserved".
    laws: tuple[str, ...] = ()
    bounds: tuple[str, ...] = ()

    # What the orchestrator has done to this publication after audits failed.
    tightenings: int = 0
    rolled_back: bool = False

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Card":
        """The inverse of `dataclasses.asdict`."""
        training, calibration = data["training"], data["calibration"]
        if training:
            curve, feedback = tuple(map(tuple, training["curve"])), tuple(training["feedback"])
            training = TrainingRecord(**training | {"curve": curve, "feedback": feedback})
        parts = {
            "training": training,
            "calibration": calibration and CalibrationRecord(**calibration),
            "laws": tuple(data["laws"]),
            "bounds": tuple(data["bounds"]),
        }
        return cls(**data | parts)

    @classmethod
    def from_format_1(cls, data: dict[str, Any]) -> "Card":
        """Format 1 has the trainer's facts in one flat object, which a store put in `metadata`."""
        facts = dict(data.get("metadata", data))
        training = calibration = None
        if facts.keys() >= {"held_from", "last_call", "reach", "underfit"}:
            curve = tuple(map(tuple, facts.get("curve", ())))
            training = TrainingRecord(
                facts["held_from"], facts["last_call"], facts["reach"], facts["underfit"], curve
            )
        keys = ("calibration_rows", "accepted", "violations", "bound")
        if facts.keys() >= set(keys):
            calibration = CalibrationRecord(*(facts[key] for key in keys))
        return cls(
            domain=data.get("domain"),
            version=data.get("version", 0),
            metadata=facts,
            training_rows=facts.get("training_rows", 0),
            training=training,
            calibration=calibration,
            rolled_back=bool(data.get("remedied")),
        )

    def summary(self) -> dict[str, Any]:
        """The trainer's facts under the keys that a model's entry in the catalog has."""
        facts: dict[str, Any] = {"training_rows": self.training_rows}
        if training := self.training:
            facts |= {
                "held_from": training.held_from,
                "last_call": training.last_call,
                "reach": training.box_margin,
                "underfit": training.underfit,
                "curve": [list(point) for point in training.curve],
            }
        if self.calibration:
            facts |= asdict(self.calibration)
            facts["calibration_rows"] = facts.pop("rows")
        return facts | {"laws": list(self.laws), "bounds": list(self.bounds)}
