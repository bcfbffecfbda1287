"""The model card: where a model came from, and what was measured of it."""

from dataclasses import asdict, dataclass, field, fields, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin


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
        """The inverse of `dataclasses.asdict`. A value of the wrong type is a `TypeError`."""
        card: Card = _typed(data, cls, "card")
        return card

    @classmethod
    def from_format_1(cls, data: dict[str, Any]) -> "Card":
        """Format 1 has the trainer's facts in one flat object, which a store put in `metadata`.

        A user's own metadata may have the same keys with any values, and then gives no facts.
        """
        facts = dict(data.get("metadata", data))

        def fact(value: Any, kind: Any) -> Any:
            try:
                return _typed(value, kind, "")
            except TypeError:
                return None

        training = {key: facts.get(key) for key in ("held_from", "last_call", "underfit")}
        training |= {"box_margin": facts.get("reach"), "curve": facts.get("curve", ())}
        calibration = {key: facts.get(key) for key in ("accepted", "violations", "bound")}
        calibration["rows"] = facts.get("calibration_rows")
        return cls(
            domain=_typed(data.get("domain"), str | None, "card.domain"),
            version=_typed(data.get("version", 0), int, "card.version"),
            metadata=facts,
            training_rows=fact(facts.get("training_rows"), int) or 0,
            training=fact(training, TrainingRecord),
            calibration=fact(calibration, CalibrationRecord),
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


def _typed(value: Any, kind: Any, name: str) -> Any:
    """A value from JSON as the `kind` that a field declares, or a `TypeError` with its `name`."""
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin is UnionType:  # with None
        return None if value is None else _typed(value, arguments[0], name)
    if origin is tuple and isinstance(value, list | tuple):
        kinds = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        if len(kinds) == len(value):
            return tuple(_typed(*pair, name) for pair in zip(value, kinds, strict=True))
    elif is_dataclass(kind) and isinstance(value, dict):
        known = {each.name: each.type for each in fields(kind)}
        if unknown := value.keys() - known.keys():
            raise TypeError(f"{name} has the unknown key {min(unknown)!r}")
        return origin(**{key: _typed(x, known[key], f"{name}.{key}") for key, x in value.items()})
    elif type(value) is origin or (origin is float and type(value) is int):
        return value
    raise TypeError(f"{name} cannot be {value!r:.40}")
