import pickle
import re
from pathlib import Path

import pytest

from alerts.site import read_site_policy

FILE = """
version = "2027-01"
threshold = 0.05

[wards.MICU]
setting = "icu"
screen = []

[wards."Ward 7"]
threshold = 0.08
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        path = tmp_path / "policy.toml"
        path.write_bytes(text.encode(encoding))
        return read_site_policy(path)

    return read


def keys(policy, ward):
    own = policy.for_ward(ward)
    return own.setting, own.threshold, own.screen


def test_a_wards_keys_overrule_the_top_level_ones_in_any_letter_case(read):
    policy = pickle.loads(pickle.dumps(read(FILE)))
    assert keys(policy, "micu") == ("icu", 0.05, ())
    assert keys(policy, " WARD  7") == (None, 0.08, None)
    assert keys(policy, "4B") == keys(policy, None) == (None, 0.05, None)


def test_one_line_makes_every_ward_intensive_care(read):
    policy = read('setting = "icu"')
    assert (policy.setting_of("4B"), policy.setting_of(None)) == ("icu", "icu")


def test_the_name_follows_the_meaning_of_the_file(read):
    name = read(FILE).name
    assert name.startswith("2027-01-")
    retyped = "# reviewed\n" + FILE.replace("MICU", "micu").replace("\n", "\r\n")
    assert read(retyped, "utf-8-sig").name == name
    assert read(FILE.replace("0.08", "0.07")).name != name
    assert read("").name == read_site_policy(None).name == "default"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("treshold = 0.05", "treshold: not a known key"),
        ("[wards.ICU]\nsetting = 'itu'", "wards.ICU.setting: .*'emergency', 'ward' or 'icu'"),
        ("[wards.4B]\nthreshold = 8", "wards.4B.threshold: must be a fraction"),
        ("threshold = nan", "threshold: must be a fraction"),
        ("threshold = '8%'", "threshold: .*number"),
        ("screen = false", "screen: must be a list"),
        ("screen = ['severe']", "screen.0: .*'sepsis' or 'shock'"),
        ("[wards.4B]\n[wards.4b]", "wards: '4B' and '4b' are the same ward"),
        ("[wards.4B]\nversion = 'x'", "wards.4B.version: not a known key"),
        ("[wards.PACU]\nsilent = 'yes'", "wards.PACU.silent: .*boolean"),
        ("[holds]\ntreatment = false", "holds.treatment: not a known key"),
        (
            "[exclusions.x]\nafter_wards = 'OR'\nhours = 6",
            "exclusions.x.after_wards: must be a list",
        ),
        ("[exclusions.x]\nafter_wards = ['OR']", "exclusions.x.hours: .*required"),
        ("[exclusions.x]\nafter_wards = ['OR']\nhours = inf", "exclusions.x.hours: .*168"),
        ("format = 2", "format: .*1"),
        ("[wards.Ward 7]", "not TOML.*line 1"),
    ],
)
def test_a_mistake_is_refused_with_its_key(read, text, message):
    with pytest.raises(ValueError, match=f"(?s)policy.toml.*{message}"):
        read(text)


def test_the_policies_in_the_docs_are_valid(read):
    docs = Path(__file__).parents[2] / "docs"
    text = "".join((docs / name).read_text() for name in ("policy.md", "going-live.md"))
    examples = re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    assert len({read(example).name for example in examples} - {"default"}) == len(examples) >= 6
