import numpy as np
import pytest
from scipy.special import expit

from model.measures import Outcomes
from model.training.calibrate import calibrate, usual_and_deciles


def test_a_diagnosis_counts_once_however_long_its_stay():
    stay = np.array([0] * 97 + [1, 2, 3])
    outcomes = Outcomes.of_diagnoses(stay, np.arange(100.0), np.array([True, False, False, False]))
    fitted = calibrate(np.zeros(100), outcomes, unseen=True)
    assert expit(fitted.intercept) == pytest.approx(0.25, abs=1e-5)
    assert usual_and_deciles(np.zeros(100), outcomes)[0] == pytest.approx(0.25)
    # The septic stay's one high score, on its fourth day, outranks two of three controls.
    assert outcomes.auroc(np.array([0] * 96 + [2, 1, 1, 3])) == pytest.approx(2 / 3)
