"""Merging a part of the standard study into the stored results."""

import pytest
from study_results import merged


def study(*results, **design):
    return {"design": {"seed": 400, "games": ["Pong"]} | design, "results": results, "preparation": [], "failures": []}


def detection(game, negatives=100, **precisions):
    found = {name: {"average_precision": each, "negatives": negatives} for name, each in precisions.items()}
    return {"figure": "detection", "game": game, "attack": "fgsm", "detectors": found}


def test_a_part_replaces_what_it_measured_and_keeps_the_rest():
    stored = study(detection("Pong", paper=0.8, squeezing=0.5), detection("Freeway", paper=0.9))
    part = study(detection("Pong", paper=0.95), games=["Pong", "Seaquest"])
    assert merged(stored, part)["results"] == [
        detection("Pong", paper=0.95, squeezing=0.5),
        detection("Freeway", paper=0.9),
    ]


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (study(detection("Pong", paper=0.95), seed=0), "differs in seed"),
        (study(detection("Pong", negatives=99, paper=0.95)), "other episodes"),
        (study() | {"failures": [{"error": "killed"}]}, "tasks failed"),
    ],
)
def test_a_part_that_cannot_be_compared_with_the_rest_is_refused(part, message):
    with pytest.raises(SystemExit, match=message):
        merged(study(detection("Pong", paper=0.8, squeezing=0.5)), part)
