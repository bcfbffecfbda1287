"""What users are told of a model's members and constraints, and of a provisional model."""

import json
import math
from dataclasses import replace

import numpy as np

from ams.core.binding import ACCEPT_NOTHING
from ams.model.card import Card
from ams_deploy.report.cards import summarise_model
from ams_deploy.status.records import DomainStatus
from llnl import in_process
from models import random_refined
from support import publish

MODEL = replace(
    random_refined(np.random.default_rng(0), 2, [5], 3, ensemble=True, laws=1, neighbours=2048),
    threshold=math.log(0.5),
    card=Card(laws=("y[0] + y[1] is conserved",), bounds=("y >= 0",)),
)
PROVISIONAL = replace(MODEL, threshold=ACCEPT_NOTHING)


def test_a_card_has_the_members_the_laws_and_the_bounds(store_writer):
    shown = summarise_model(publish(store_writer, MODEL), DomainStatus("d"))
    kept = [("law", "y[0] + y[1] is conserved"), ("bound", "y >= 0")]
    assert shown.parts["Kept in every answer"] == kept and not shown.badges
    assert dict(shown.parts["Cost"]) == {
        "layers": "2-5-3 and 2-3",
        "multiply-adds a row": "31",
        "members": "2",
        "exact rows searched": "2,048",
    }
    assert dict(shown.parts["Calibration"])["threshold"].startswith("50% of the tolerance")


def test_a_provisional_models_card_claims_no_calibration(store_writer):
    entry = replace(publish(store_writer, PROVISIONAL), metadata={"answered": 0.0, "round": "a"})
    shown = summarise_model(entry, DomainStatus("d"))
    calibration = dict(shown.parts["Calibration"])
    assert shown.badges == ["provisional"] and list(calibration) == ["threshold", "for"]
    assert "none passed calibration" in calibration["threshold"]


def test_the_commands_say_that_a_model_is_provisional(store_writer):
    publish(store_writer, PROVISIONAL)
    publish(store_writer, MODEL)
    assert "provisional" not in in_process("status")
    assert "model 1 is provisional" in in_process("store", "rollback", "--domain", "d")
    assert "model 1 is provisional" in in_process("store", "pin", "--domain", "d")
    assert "1, pinned, provisional" in in_process("status")
    found = json.loads(in_process("status", "--json"))["domains"]["d"]
    assert found["provisional"] and not found["model"]["calibrated"]
