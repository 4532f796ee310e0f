import pytest
from sample_results import sample_results

from hf_fairda.evaluation.scores import score_predictions
from hf_fairda.reporting.terminal import format_summary


def test_scores_stand_beside_their_interval_and_baseline():
    results = score_predictions([0, 0, 1, 1], [0, 1, 1, 1], ["ant", "bee"], [1])
    results |= {"intervals": {"worst_1": [0.25, 0.9]}, "baseline": {"worst_1": 0.5}}
    lines = [" ".join(line.split()) for line in format_summary(results).splitlines()]

    assert "Accuracy 75.0" in lines
    assert "Worst-1 66.7 25.0 to 90.0 50.0 +16.7" in lines
    assert lines[-2:] == ["bee 66.7 3 ant", "ant 100.0 1"]


def test_without_labels_there_are_only_estimates():
    summary = format_summary(sample_results(labelled=False))
    assert summary.startswith("Verdict: doubtful.") and "Riskiest classes (estimates)" in summary
    assert "Skipped 1 unreadable target image: /home/private/broken.jpg" in summary
    assert "Accuracy" not in summary


@pytest.mark.parametrize("selection", ["last", "ensv", "oracle"])
def test_only_oracle_selection_is_marked_as_such(selection):
    assert ("ORACLE" in format_summary(sample_results(checkpoint_selection=selection))) == (selection == "oracle")


def test_any_part_may_be_absent():
    results = sample_results()
    assert format_summary({}) == ""
    for absent in results:
        assert "Note:" in format_summary({**{key: results[key] for key in results.keys() - {absent}}, "notes": ["x"]})


def test_names_cannot_drive_the_terminal():
    summary = format_summary(sample_results(["\x1b[2Jant", "b\nee"]))
    assert "\x1b" not in summary and "b\\nee" in summary
