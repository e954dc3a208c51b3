import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chart.errors import UnusableError
from chart.messages import (
    MAX_MESSAGE_BYTES,
    MAX_OBSERVATIONS,
    decode_adt_event,
    decode_measurements,
)
from chart.variables import VARIABLES

HEAD = {"encounter_id": "E1", "time": "2027-01-02T10:05:00Z"}
PULSE = {"code": "8867-4", "value": 118, "unit": "/min"}


def payload(**fields):
    return json.dumps(HEAD | fields).encode()


def named(event):
    return {VARIABLES[v].name: x for v, x in zip(event.variables, event.values, strict=True)}


def test_a_message_becomes_converted_readings():
    fever = {"code": "temp", "value": 102.2, "unit": "[degF]"}
    event, problems = decode_measurements(payload(observations=[PULSE, fever], ward="ED", extra=1))
    assert (named(event), event.ward, problems) == ({"HR": 118, "Temp": 39}, "ED", [])
    assert event.time_ms == 1_798_884_300_000


@pytest.mark.parametrize("kept", [1, 1000])
def test_a_number_seen_before_is_still_read_by_its_code_and_unit(kept, monkeypatch):
    monkeypatch.setattr("chart.messages._PlainReadings._MAX_KEPT", kept)
    readings = [("HR", None), ("Glucose", "mg/dL"), ("Glucose", "mmol/L"), ("Temp", "Cel")]
    for _ in range(2):
        sent = [payload(observations=[{"code": c, "value": 40, "unit": u}]) for c, u in readings]
        assert [named(decode_measurements(each)[0]) for each in sent] == [
            {"HR": 40},
            {"Glucose": 40},
            {"Glucose": pytest.approx(721, abs=1)},
            {"Temp": 40},
        ]


def test_null_stands_for_an_optional_field_that_is_left_out():
    nulls = dict.fromkeys(["unit", "id", "status", "comparator"])
    event, problems = decode_measurements(payload(observations=[PULSE | nulls], ward=None))
    assert (named(event), event.details[0].status, problems) == ({"HR": 118}, "final", [])


def test_an_offset_gives_the_same_instant():
    local, _ = decode_measurements(payload(observations=[PULSE], time="2027-01-02T05:05:00-05:00"))
    assert local.time_ms == decode_measurements(payload(observations=[PULSE]))[0].time_ms


@pytest.mark.parametrize(
    ("observation", "reason"),
    [
        ({"code": "Mood", "value": 1}, "unknown_code"),
        ({"code": "Temp", "value": 39, "unit": "stones"}, "unknown_unit"),
        ({"code": "Temp", "value": 390}, "out_of_range"),
        ({"code": "Temp"}, "no_value"),
        ({"code": "Temp", "value": None}, "no_value"),
        ({"code": "Temp", "value": float("nan")}, "no_value"),
        ({"code": "Temp", "value": float("-inf")}, "no_value"),
        ({"code": "Temp", "value": "hot"}, "bad_field"),
        ({"code": "Temp", "value": True}, "bad_field"),
        ({"code": "Temp", "value": 39, "status": "rumoured"}, "bad_field"),
        ({"status": "retracted"}, "no_value"),
        ("Temp", "bad_field"),
        (None, "bad_field"),
    ],
)
def test_an_unusable_observation_is_set_aside_and_the_rest_counts(observation, reason):
    event, problems = decode_measurements(payload(observations=[observation, PULSE]))
    assert named(event) == {"HR": 118}
    assert [(problem.path, problem.reason) for problem in problems] == [("observations[0]", reason)]


def test_a_number_too_large_for_a_float_costs_only_itself():
    text = payload(observations=[{"code": "Temp", "value": 7}, PULSE]).replace(b": 7}", b": 1e999}")
    event, problems = decode_measurements(text)
    assert (named(event), len(problems)) == ({"HR": 118}, 1)


def test_a_malformed_optional_field_costs_only_itself():
    event, problems = decode_measurements(payload(observations=[PULSE], bed=[12], ward="ED"))
    assert (named(event), event.ward, event.bed) == ({"HR": 118}, "ED", None)
    assert [problem.path for problem in problems] == ["bed"]
    movement, problems = decode_adt_event(payload(action="discharge", age="old"))
    assert (movement.action, movement.age, problems[0].path) == ("discharge", None, "age")


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"", "bad_json"),
        (b"{", "bad_json"),
        (b"[1]", "bad_json"),
        (b'{"encounter_id": "\xff"}', "bad_json"),
        (b'{"x": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "too_deep"),
        (b" " * (MAX_MESSAGE_BYTES + 1), "too_large"),
        (payload(), "bad_field"),
        (payload(observations=[]), "bad_field"),
        (payload(observations=[PULSE] * (MAX_OBSERVATIONS + 1)), "bad_field"),
        (payload(observations=[PULSE], encounter_id=""), "bad_field"),
        (payload(observations=[PULSE], time="2027-01-02T10:05:00"), "bad_field"),
        (payload(observations=[PULSE], time="yesterday"), "bad_field"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_message_is_refused_with_its_reason(message, reason):
    with pytest.raises(UnusableError) as refusal:
        decode_measurements(message)
    assert refusal.value.reason == reason


@pytest.mark.parametrize("fields", [{}, {"into": "E1"}])
def test_a_merge_must_name_another_encounter(fields):
    with pytest.raises(UnusableError, match="into"):
        decode_adt_event(payload(action="merge", **fields))


@pytest.mark.parametrize(("given_as", "sex"), [("F", "female"), ("Male", "male"), ("U", None)])
def test_sex_is_read_in_its_usual_spellings(given_as, sex):
    assert decode_adt_event(payload(action="admit", sex=given_as))[0].sex == sex


@pytest.mark.parametrize(
    ("given_as", "setting", "faults"),
    [
        ("icu", "icu", 0),
        (" Emergency", "emergency", 0),
        ("", None, 0),
        ("HDU", None, 1),
        (3, None, 1),
    ],
)
def test_a_setting_is_read_in_any_case_and_a_wrong_one_costs_only_itself(given_as, setting, faults):
    message = payload(observations=[PULSE], action="admit", setting=given_as)
    for event, problems in (decode_measurements(message), decode_adt_event(message)):
        assert (event.setting, [problem.path for problem in problems]) == (
            setting,
            ["setting"] * faults,
        )


MARKER = "ZZ-marker"
anything = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text() | st.just(MARKER),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
observations = st.fixed_dictionaries(
    {},
    optional={
        "code": st.sampled_from(["HR", "Temp", "FiO2"]) | anything,
        "value": st.floats(30, 45) | anything,
        "status": st.sampled_from(["corrected", "retracted"]) | anything,
        **dict.fromkeys(["unit", "id", "comparator"], anything),
    },
)
messages = st.fixed_dictionaries(
    {"observations": st.lists(observations, max_size=3), "action": st.just("admit") | anything},
    optional=dict.fromkeys(["ward", "age", "sex", "into", "time", "encounter_id"], anything),
).map(lambda fields: payload(**fields))


@st.composite
def damaged(draw):
    text = bytearray(payload(observations=[PULSE], action="admit", ward=MARKER))
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(text)))
        text[start : start + draw(st.integers(0, 3))] = draw(st.binary(max_size=3))
    return bytes(text)


@settings(max_examples=1500)
@given(messages | damaged() | st.binary())
def test_fuzzed_input_gives_possible_values_or_a_refusal_that_quotes_nothing(message):
    for decode in (decode_adt_event, decode_measurements):
        try:
            event, problems = decode(message)
            said = str(problems)
        except UnusableError as refusal:
            event, said = None, str(refusal)
        assert MARKER not in said
        if decode is decode_measurements and event and not event.details:
            for variable, value in zip(event.variables, event.values, strict=True):
                low, high = VARIABLES[variable].possible
                assert low <= value <= high
