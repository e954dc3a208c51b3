"""Which specimens and body sites give the measurement that a variable means.

Each is known by its code in HL7's tables 0070, 0163 and 0487 or in SNOMED CT, or by its words.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from chart.terminology import FETAL_RATE, OTHER_MEASUREMENTS, OTHER_PRESSURE, Coding
from chart.vocabulary import any_of, stated_text

Specimen = Literal["arterial", "venous", "blood", "not_blood", "unknown"]
BLOOD = frozenset({"arterial", "venous", "blood"})
BodySite = Literal["body", "other", "unknown"]


_NOT_BLOOD = (
    "urin* *urin harn csf liquor cerebrospinal spinal fluid* stool fa?ec* sputum saliva sweat"
    " semen pleura* ascit* periton* pericard* synov* dialys[ai]te drain* gastric bile amnio* marrow"
    " tissue swab lavage aspirate abscess wound cord umbilic* fo?etal menstrual bag donor autopsy"
    " control qc calibrat* circuit oxygenator ur urc urt urns stl flu plr prt snv diaf spt"
    " mbld bldco cbld bbl bpu plb fblood 122575003 258450006 119339001"
)
# In order: "cord blood" is not the patient's blood, and a line that may be either is not arterial.
_SPECIMENS: dict[Specimen, re.Pattern[str]] = {
    "not_blood": any_of(_NOT_BLOOD),
    "venous": any_of(
        "ven venous vein *ven(ö|oe)s* veineux veni?puncture vbg central_line picc cvc mixed"
        " pulmonary_artery bldv lnv 122555007"
        " capillar* kapillar* finger_?(stick|prick) bldc 122554006"  # no more arterial than those
    ),
    "arterial": any_of("art arteri* artéri* artery abg a_line blda abld lna 122552005"),
    "blood": any_of(
        "blood serum sérum plasma *blut bloed sang sangre sangue li_hep*"
        " edta heparin* citrate* sst (red|gold|green|lavender|purple|blue|gr[ae]y)_top"
        " bld wb ser serpl plas ppp aseru cseru 119297000 119364003 119361006"
    ),
}

_PRESSURES = ("SBP", "DBP", "MAP")
_NOT_A_READING = (
    "fo?etal* fo?etus fhr baby target goal alarm limit set_?(rate|point) setting baseline"
    " maximum minimum predicted "
)
_NOT_ARTERIAL = "venous vein *ven(ö|oe)s* "
# Words in the name of a test, a method or a site that make it another measurement.
_OTHER_MEASUREMENT = {
    **dict.fromkeys(
        _PRESSURES,
        any_of(
            f"{_NOT_A_READING} {_NOT_ARTERIAL} pulmon* pa[sd]?p swan cvp zvd wedge rv lv [rl]ap"
            " pa_(sys|systolic|dia|diastolic|mean|pressure|line|artery|catheter) *atri[au]*"
            " *ventri* intra[ck]ran* icp cpp perfusion umbilical circuit iabp balloon augmented"
            " *abdominal airway compartment"
        ),
    ),
    **dict.fromkeys(
        ("O2Sat", "SaO2"),
        any_of(
            _NOT_A_READING + _NOT_ARTERIAL + "pulmonary sc?vo2 regional cerebral tissue jugular"
        ),
    ),
    **dict.fromkeys(("PaCO2", "PaO2"), any_of(_NOT_ARTERIAL + "transcutaneous")),
    "Temp": any_of(
        _NOT_A_READING + "airway atemweg* myo[ck]ard* skin haut* brain gehirn* intracranial joint"
        " gelenk breast ambient room_temp* incubator injectate water blanket dialysate"
        " humidifier heater warmer foot toe finger hand"
    ),
    "HR": any_of(_NOT_A_READING + "ectopic pvc"),
    "Resp": any_of(_NOT_A_READING + "mandatory"),
}
# Fewer words count in a heading: "Baseline observations" holds the patient's own.
_OTHER_HEADINGS = {
    FETAL_RATE: (
        ("HR",),
        any_of("fo?etal* fo?etus fhr ctg [ck]ardioto[ck]o* non_stress nonstress"),
    ),
    OTHER_PRESSURE: (
        _PRESSURES,
        any_of(
            "pulm pulmona*(?!_(function|rehab|clinic|ward|unit|medicine|embol|vital)) pa[sd]?p swan"
            " pa_(pressures?|line|catheter) wedge right_heart cvp zvd zentralven* intra[ck]ran* icp"
            " (venous|atrial|ventricular|*abdominal|airway|compartment)_pressures?"
        ),
    ),
}
_PATIENTS_OWN = any_of(
    "maternal mother* mutter* systemic nibp nbp abp cuff non_invasive noninvasive"
    " arm brachial radial"
)
# What a test's or a panel's name can say of the specimen. "Ur" and "flu" mean other things there.
_NAMED_SPECIMENS: dict[Specimen, re.Pattern[str]] = {
    "not_blood": any_of(
        "urin* *urin csf liquor cerebrospinal fluid pleural ascit(es|ic) dialysate drain stool"
        " cord umbilical"
    ),
    "venous": any_of(_NOT_ARTERIAL),
}
_ALSO_BLOOD = any_of("serum plasma bloods cultures? arterial")
_LIMBS_AND_ARTERIES = (
    "arm* forearm wrist leg thigh calf ankle finger toe limb extremity brachial radial femoral"
    " tibial pedal pedis popliteal aort* arter* oberarm [lr]a [lr]u[ae] [lr]le [lr][lmu]fa"
    " [lr]acf [lr]t 368208006 368209003 9736006 5951000 11207009 61396006 6685009 51636004"
    " 7569003 29707007 2402003 51114001 11527006 17137000 723961002 723962009 7657000 113270003"
    " 69833005 45631007 368504007 368503001 13363002 214912001 214811007 49256001 368469003"
    " 54247002 281130003 57034009 7832008"
)
_TEMPERATURE_SITES = (
    "oral* mouth sublingual* axil* armpit re[ck]t* ears? ohr tympan* bladder foley o?esophag*"
    " nasophar* temporal forehead core blood pulmonary_artery groin inguinal vagin* [lrb]e"
    " 74262004 123851003 422543003 91470000 34402009 117590005 42859004 89837001 32849002"
    " 71836000 52795006 26893007 76784001 81040000"
)
# A pulse is the same wherever on the patient it is found.
_PULSE_SITES = (
    f"{_LIMBS_AND_ARTERIES} {_TEMPERATURE_SITES} heart apex apical chest carotid neck earlobe nose"
    " nasal hand thumb digit index foot heel [lr][hfngd] bn bu [lr][ap]c 80891009"
)
_BODY_SITES = {
    **dict.fromkeys(_PRESSURES, any_of(_LIMBS_AND_ARTERIES)),
    **dict.fromkeys(("HR", "O2Sat"), any_of(_PULSE_SITES)),
    "Temp": any_of(_TEMPERATURE_SITES),
}


def specimen_kind(texts: Iterable[str]) -> Specimen | None:
    """The kind of a specimen, from its codes and names. None if they state nothing."""
    if not (stated := stated_text(texts)):
        return None
    return next((kind for kind, words in _SPECIMENS.items() if words.search(stated)), "unknown")


def body_site_kind(name: str, texts: Iterable[str]) -> BodySite | None:
    """Whether a site gives this variable. None if none is stated, or if it does not matter."""
    if name not in _BODY_SITES or not (stated := stated_text(texts)):
        return None
    if _OTHER_MEASUREMENT[name].search(stated):
        return "other"
    return "body" if _BODY_SITES[name].search(stated) else "unknown"


def named_specimen(names: Iterable[str]) -> Specimen | None:
    """The specimen that a name such as "Urinalysis" implies, where that can rule a test out."""
    if _ALSO_BLOOD.search(named := stated_text(names)):
        return None
    return next((kind for kind, words in _NAMED_SPECIMENS.items() if words.search(named)), None)


def measured_elsewhere(heading: Sequence[Coding]) -> frozenset[str]:
    """The variables that are not the patient's own under a heading such as "Fetal monitoring"."""
    named = stated_text(coding.display or coding.code for coding in heading)
    coded = {OTHER_MEASUREMENTS.get(coding.code) for coding in heading if coding.is_standard}
    return frozenset(
        name
        for kind, (names, words) in _OTHER_HEADINGS.items()
        if kind in coded or words.search(named)
        for name in names
    )


def names_patients_own(texts: Iterable[str]) -> bool:
    """Whether a reading's name, site or method, such as "Maternal pulse", overrules its heading."""
    return bool(_PATIENTS_OWN.search(stated_text(texts)))


def names_another_measurement(name: str, texts: Iterable[str]) -> bool:
    """Whether a test's names or its method, such as "PA systolic", rule this variable out."""
    words = _OTHER_MEASUREMENT.get(name)
    return bool(words and words.search(stated_text(texts)))
