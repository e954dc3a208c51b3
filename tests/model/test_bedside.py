"""The shipped model and its policy, through the real engine, on simulated patients."""

import random

import pytest

from tests.support.patients import movement, run_engine, shared_engine, vitals

NAMES = ("HR", "Temp", "Resp", "SBP", "DBP", "O2Sat")
NOISE = (3, 0.15, 1, 5, 3, 0.7)
WELL = {
    "ordinary": (76, 36.8, 15, 122, 74, 98),
    "fit": (54, 36.3, 12, 108, 64, 99),
    "anxious": (94, 37.3, 19, 152, 90, 96),
}
SEPTIC = {
    "textbook": (128, 39.4, 30, 86, 46, 90),
    "early": (118, 38.9, 26, 94, 55, 93),
    "warm": (126, 39.6, 28, 118, 66, 95),
    "cold": (124, 35.0, 29, 82, 44, 90),
    "extreme": (165, 41.0, 44, 62, 30, 80),
}
LABS = {"WBC": 7.2, "Creatinine": 0.9, "Platelets": 250, "Hgb": 13.8, "Potassium": 4.1, "BUN": 14}
RATES_MINUTES = (1, 5, 15, 60, 120, 240)
WARD = shared_engine().scales["ward"]


def sliding(ill, well=WELL["ordinary"], mends_at=1000):
    """Well for 8 hours, then 6 hours of decline."""

    def levels(hour):
        severity = max(0, min(1, (hour - 8) / 6, 1 - (hour - mends_at) / 4))
        return [a + severity * (b - a) for a, b in zip(well, ill, strict=True)]

    return levels


def chart(levels, hours, every_minutes=60, seed=None, without=(), singly=False):
    noise, messages = random.Random(seed), []
    for minute in range(0, hours * 60 + 1, every_minutes):
        values = {
            name: level + (0 if seed is None else noise.gauss(0, spread))
            for name, level, spread in zip(NAMES, levels(minute / 60), NOISE, strict=True)
        }
        values["O2Sat"] = min(values["O2Sat"], 100)
        values["MAP"] = (values["SBP"] + 2 * values["DBP"]) / 3
        sent = [{name: value} for name, value in values.items() if name not in without]
        if not singly:
            sent = [{name: value for one in sent for name, value in one.items()}]
        messages += [vitals("E", minute / 60, one) for one in sent]
    return messages


def in_order(messages):
    return sorted(messages, key=lambda message: message["time"])


def kinds(messages):
    return [alert.kind for alert in run_engine(messages)[1]]


@pytest.mark.parametrize("patient", WELL)
@pytest.mark.parametrize("every_minutes", [60, 480])
@pytest.mark.parametrize("labs", [False, True])
def test_a_well_patient_is_quiet_for_14_days(patient, every_minutes, labs):
    messages = chart(lambda _: WELL[patient], 14 * 24, every_minutes, seed=1)
    messages += [vitals("E", day * 24 + 0.5, LABS) for day in range(14) if labs]
    risks, alerts, _ = run_engine(in_order(messages))
    assert not alerts
    assert max(risks) < WARD.policy.lower


@pytest.mark.parametrize("patient", SEPTIC)
@pytest.mark.parametrize("every_minutes", RATES_MINUTES)
@pytest.mark.parametrize(("without", "singly"), [((), False), (("MAP", "DBP"), True)])
def test_sepsis_on_vitals_alone_alerts_for_the_right_reasons(
    patient, every_minutes, without, singly
):
    messages = chart(sliding(SEPTIC[patient]), 16, every_minutes, 2, without, singly)
    alerts = run_engine(messages)[1]
    assert alerts[0].kind == "raised"
    assert alerts[0].time.isoformat() > vitals("E", 8, {})["time"]
    assert {reason.variable for reason in alerts[0].contributors[:3]} & {"Temp", "HR", "Resp"}
    assert "cleared" not in [alert.kind for alert in alerts]


@pytest.mark.parametrize("patient", SEPTIC)
@pytest.mark.parametrize("age", [19, 91, None])
@pytest.mark.parametrize("without", [(), ("MAP", "DBP")])
def test_a_patient_who_arrives_septic_pages_on_the_first_set(patient, age, without):
    admission = [movement("E", 0, "admit", age=age)] if age else []
    messages = chart(lambda _: SEPTIC[patient], 0, without=without, singly=True)
    assert kinds(admission + messages) == ["raised"]


def test_normal_tests_do_not_hide_sepsis():
    messages = [*chart(sliding(SEPTIC["textbook"]), 14), vitals("E", 7, LABS | {"Lactate": 1})]
    assert "raised" in kinds(in_order(messages))


@pytest.mark.parametrize("patient", ["textbook", "early", "warm", None])
@pytest.mark.parametrize("hour", [8, 16, 24])
def test_feed_rate_moves_risk_by_under_a_tenth(patient, hour):
    levels = sliding(SEPTIC.get(patient, WELL["ordinary"]))
    risks = [run_engine(chart(levels, hour, minutes))[0][-1] for minutes in RATES_MINUTES]
    assert max(risks) < 1.1 * min(risks)


@pytest.mark.parametrize("patient", SEPTIC)
@pytest.mark.parametrize("every_minutes", [5, 60, 240])
def test_recovery_clears_the_alert(patient, every_minutes):
    sent = kinds(chart(sliding(SEPTIC[patient], mends_at=18), 32, every_minutes, seed=3))
    assert [kind for kind in sent if kind != "escalated"] == ["raised", "cleared"]


@pytest.mark.parametrize("every_minutes", [1, 15, 60])
@pytest.mark.parametrize("hour", [1, 12])
@pytest.mark.parametrize("age", [25, 90])
@pytest.mark.parametrize(
    "spike",
    [
        *({"HR": value} for value in (25, 150, 220, 300)),
        *({"Temp": value} for value in (30, 39.5, 42)),
        *({"Resp": value} for value in (3, 60)),
        {"SBP": 50, "DBP": 30, "MAP": 37},
        {"SBP": 260},
        {"O2Sat": 55},
    ],
    ids=str,
)
def test_one_spurious_reading_does_not_page(spike, age, hour, every_minutes):
    messages = chart(lambda _: WELL["ordinary"], 16, every_minutes, seed=4)
    for observation in messages[hour * 60 // every_minutes]["observations"]:
        observation["value"] = spike.get(observation["code"], observation["value"])
    assert kinds([movement("E", 0, "admit", age=age, setting="emergency"), *messages]) == []


def test_an_old_illness_is_forgotten_after_a_long_silence():
    ill = [*chart(lambda _: SEPTIC["textbook"], 6), vitals("E", 6, {"Lactate": 6, "WBC": 24})]
    later = vitals("E", 400, dict(zip(NAMES, WELL["ordinary"], strict=True)))
    assert run_engine([*ill, later])[0][-1] < WARD.usual_risk
