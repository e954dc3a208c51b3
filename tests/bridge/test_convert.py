"""`python -m bridge convert`, on files as people save them."""

import gzip
import json

import pytest
from typer.testing import CliRunner

from bridge.__main__ import app
from chart.codemap import SiteFileError, read_code_map
from tests.bridge.feeds import HR, bundle, encounter, observation, obx, oru
from tests.support.cluster import ROOT

EXAMPLES = ROOT / "examples/bridge"
TWO = [oru(obx(HR, value)) for value in (70, 80)]
RESOURCES = [observation(value=value, id=f"o{value}") for value in (70, 80)]


def convert(*arguments, **options):
    return CliRunner().invoke(app, ["convert", *map(str, arguments)], **options)


def values(result):
    events = map(json.loads, result.stdout.splitlines())
    return [seen["value"] for event in events for seen in event.get("observations", ())]


@pytest.mark.parametrize(
    "text",
    [
        "\n\n".join(TWO).replace("\r", "\n"),
        "".join(f"\ufeff{message}\r\n" for message in TWO),
        "".join(f"\x0b{message}\r\x1c\r" for message in TWO),
        "\r".join(["FHS|^~\\&|A", "BHS|^~\\&|A", *TWO, "BTS|2", "FTS|1"]),
        "\n".join(["Messages from Tuesday", "", *TWO, "\x1a"]),
        "\ufeff" + json.dumps(bundle(*RESOURCES), indent=2),
        json.dumps(bundle(*RESOURCES)),
        json.dumps(RESOURCES, indent=0),
        "[\n" + ",\n".join(map(json.dumps, RESOURCES)) + "\n]",
        "\r\n\r\n".join(map(json.dumps, RESOURCES)),
        "\n".join(json.dumps(bundle(resource)) for resource in RESOURCES),
        "\n".join(['{"cut": "sho', *map(json.dumps, RESOURCES)]),
    ],
    ids=range(12),
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_packaging_gives_the_same_values(text, pack, tmp_path):
    (path := tmp_path / "messages").write_bytes(pack(text.encode()))
    assert values(convert(path)) == [70, 80]
    assert values(convert("-", input=path.read_bytes())) == [70, 80]


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "text",
    [
        oru(obx("2160-0^^LN", 177, "µmol/L"), "NTE|1||" + "€" * 99_999, charset="UNICODE UTF-16"),
        oru(obx("2160-0^^LN", 177, "µmol/L"), charset="8859/1"),
        json.dumps(observation("2160-0", 177, "µmol/L"), ensure_ascii=False, indent=1),
    ],
    ids=range(3),
)
def test_a_file_saved_as_utf_16_is_read(text, codec, pack, tmp_path):
    (path := tmp_path / "messages").write_bytes(pack(f"\ufeff{text}".encode(codec)))
    assert values(convert(path)) == [2]


def test_the_table_leads_to_the_site_file_that_empties_it():
    bare = convert(EXAMPLES / "patient.hl7")
    assert (bare.exit_code, bare.stdout) == (0, "")
    rows = [line.split() for line in bare.stderr.splitlines()]
    assert ["5", "no_time_zone", "FLOWSHEET|GENERAL"] in [row[:3] for row in rows]
    assert ["1", "unmapped_code", "LAB|GENERAL", "L|LAC"] in [row[:4] for row in rows]
    mapped = convert(EXAMPLES / "patient.hl7", "--site", EXAMPLES / "site.toml")
    assert values(mapped) == [132, 39.6, 32, 84, 45, 90, 5.2]
    assert mapped.stderr == "3 messages or resources read, 3 events written.\n"


def test_bulk_files_are_read_patients_first(tmp_path):
    patient = {"resourceType": "Patient", "id": "p1", "birthDate": "1950-01-01"}
    visit = encounter(status="finished", end="1200", identifier=[{"value": "V1"}])
    paths = [tmp_path / f"{number}.ndjson" for number in range(3)]
    for path, resource in zip(paths, (observation(), visit, patient), strict=True):
        path.write_text(json.dumps(resource))
    events = [json.loads(line) for line in convert(*paths).stdout.splitlines()]
    assert ({event["encounter_id"] for event in events}, events[0]["age"]) == ({"V1"}, 76)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "neither HL7 v2"),
        (b'{"a": 1}', "no resourceType"),
        (b'{"resourceType": "Observation",\n "id": }', "not JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (gzip.compress(TWO[0].encode())[:-9], "ended before"),
    ],
    ids=range(6),
)
def test_an_unreadable_file_is_named_and_costs_no_other(content, cause, tmp_path):
    (good := tmp_path / "good").write_text(TWO[1])
    if content is not None:
        (tmp_path / "bad").write_bytes(content)
    result = convert(tmp_path / "bad", good)
    assert (result.exit_code, values(result)) == (1, [80])
    assert cause in result.stderr.partition(f"Cannot read {tmp_path / 'bad'}")[2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('timezone = "UTC"', "timezone: not a known key"),
        ('time_zone = "Mars"', "time_zone: invalid timezone"),
        ('[senders.LAB.codes]\nX = "Pulse"', "senders.LAB.codes.X.variable: 'Pulse' is none of HR"),
        ('codes.X = { variable = "Temp", unit = "K" }', "Temp takes the units"),
        ('default_units.Creatinine = "g"', "Creatinine takes the units"),
        ("senders = 1", "senders must be tables"),
        ("[codes", "not TOML"),
    ],
)
def test_a_wrong_site_file_is_refused_with_its_key(text, cause, tmp_path):
    (path := tmp_path / "site.toml").write_text(text)
    with pytest.raises(SiteFileError, match=cause):
        read_code_map(path)


def test_a_senders_table_adds_to_the_shared_keys(tmp_path):
    (path := tmp_path / "site.toml").write_text(
        'time_zone = "UTC"\nfeed.encoding = "cp1252"\ncodes = { A = "HR", B = "HR" }\n'
        '[senders.Lab]\ncodes.B = "WBC"'
    )
    own = read_code_map(path, "LAB")
    assert (own.target("a").name, own.target("b").name, own.time_zone.key) == ("HR", "WBC", "UTC")
    assert read_code_map(path).target("b").name == "HR"
