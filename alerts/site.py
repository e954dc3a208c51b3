"""The site's policy file: what holds on each ward. It is kept apart from the model."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from alerts.record import DEFAULT_POLICY, ScreenLevel
from chart.clock import HOUR_MS
from chart.codemap import Table, read_toml, validate
from chart.events import CareSetting

_MAX_EXCLUDED_HOURS = 7 * 24


def fold_ward(name: str) -> str:
    """What all spellings of a ward's name share: letter case and spacing make no difference."""
    return " ".join(name.split()).casefold()


def group_spellings(wards: Iterable[str]) -> list[list[str]]:
    """The names of each ward, in sorted order."""
    spellings: dict[str, list[str]] = {}
    for name in sorted(set(wards)):
        spellings.setdefault(fold_ward(name), []).append(name)
    return list(spellings.values())


def _must_be_list(levels: object) -> object:
    if not isinstance(levels, list | tuple):
        raise ValueError('must be a list, such as ["sepsis", "shock"], ["shock"] or []')
    return levels


def _with_shock(levels: tuple[ScreenLevel, ...]) -> tuple[ScreenLevel, ...]:
    """Whoever meets the shock level meets the one below it too."""
    return ("sepsis", "shock") if "sepsis" in levels else levels[:1]


ScreenLevels = Annotated[
    tuple[ScreenLevel, ...], BeforeValidator(_must_be_list), AfterValidator(_with_shock)
]


class WardPolicy(Table):
    setting: CareSetting | None = Field(
        default=None, description="The care setting. It overrules the one that a feed sends."
    )
    threshold: float | None = Field(
        default=None, strict=True, description="The risk that pages, in place of the model's own."
    )
    screen: ScreenLevels | None = Field(
        default=None, description="The screen's levels that page. Intensive care has shock alone."
    )
    silent: bool | None = Field(
        default=None, strict=True, description="Patients are scored and shown, and nobody is paged."
    )

    @field_validator("threshold")
    @classmethod
    def _check_threshold(cls, threshold: float) -> float:
        if not 0 < threshold < 1:
            raise ValueError("must be a fraction between 0 and 1, such as 0.08 for 8%")
        return threshold


class Exclusion(Table):
    """Some hours after a stay on certain wards, in which less pages."""

    after_wards: tuple[str, ...] = Field(description="It begins when the patient leaves one.")
    hours: float = Field(strict=True, gt=0, le=_MAX_EXCLUDED_HOURS, description="Its length.")
    screen: ScreenLevels = Field(default=("shock",), description="The levels that still page.")

    @field_validator("after_wards", mode="before")
    @classmethod
    def _fold_wards(cls, wards: object) -> list[str]:
        names = wards if isinstance(wards, list | tuple) else []
        if not (names and all(isinstance(name, str) and name.strip() for name in names)):
            raise ValueError('must be a list of wards, such as ["Theatre", "PACU"]')
        return sorted({*map(fold_ward, names)})

    def applies(self, left_wards: Mapping[str, int], now_ms: int) -> bool:
        """`left_wards` has the time at which the patient last left each ward, by folded name."""
        left = (left_wards[ward] for ward in self.after_wards if ward in left_wards)
        return any(now_ms - left_ms < self.hours * HOUR_MS for left_ms in left)


class Holds(Table):
    """The holds that apply with no policy file. Each can be switched off."""

    treated: bool = Field(
        default=True, strict=True, description="After a culture and an antibiotic only shock pages."
    )
    comfort_care: bool = Field(
        default=True, strict=True, description="Nothing pages under comfort care."
    )
    outpatient: bool = Field(
        default=True, strict=True, description="Nothing pages in an outpatient visit."
    )


class SitePolicy(WardPolicy):
    """Its own keys hold on every ward that does not set them."""

    format: Literal[1] = Field(default=1, description="The version of this file's layout.")
    version: str = Field(
        default="", pattern=r"^[\w .-]{0,40}$", description="The site's name for this edition."
    )
    wards: dict[str, WardPolicy] = Field(
        default={}, description="A table for each ward that differs."
    )
    holds: Holds = Field(default=Holds(), description="Switches for the default holds.")
    exclusions: dict[str, Exclusion] = Field(
        default={}, description="A table for each time-limited exclusion, under any name."
    )

    @field_validator("wards")
    @classmethod
    def _fold_wards(cls, wards: dict[str, WardPolicy]) -> dict[str, WardPolicy]:
        spellings: dict[str, str] = {}
        for name in wards:
            if not fold_ward(name):
                raise ValueError("a ward needs a name")
            if (other := spellings.setdefault(fold_ward(name), name)) != name:
                raise ValueError(f"{other!r} and {name!r} are the same ward")
        return {folded: wards[name] for folded, name in sorted(spellings.items())}

    @field_validator("exclusions")
    @classmethod
    def _sort_exclusions(cls, exclusions: dict[str, Exclusion]) -> dict[str, Exclusion]:
        return dict(sorted(exclusions.items()))

    @cached_property
    def name(self) -> str:
        """It changes with what the file says, and not with its comments or layout."""
        content = self.model_dump_json(exclude_defaults=True)
        if content == "{}":
            return DEFAULT_POLICY
        return f"{self.version or 'site'}-{sha256(content.encode()).hexdigest()[:8]}"

    def for_ward(self, ward: str | None) -> WardPolicy:
        own = self.wards.get(fold_ward(ward or ""), self)
        keys = {
            key: getattr(self if getattr(own, key) is None else own, key)
            for key in WardPolicy.model_fields
        }
        return WardPolicy.model_construct(**keys)

    def holds_outpatients(self, ward: str | None) -> bool:
        """A ward whose own table says that it is not silent pages for them too."""
        own = self.wards.get(fold_ward(ward or ""))
        return self.holds.outpatient and (own is None or own.silent is not False)

    def without_default_holds(self) -> "SitePolicy":
        """The same, but for treatment, comfort care and outpatient visits, which page."""
        off = dict.fromkeys(Holds.model_fields, False)
        return SitePolicy.model_validate(self.model_dump(exclude_defaults=True) | {"holds": off})

    def setting_of(self, ward: str | None) -> CareSetting | None:
        return self.for_ward(ward).setting


def read_site_policy(path: Path | None) -> SitePolicy:
    """Raises ValueError, naming the file and each wrong key. No file gives the defaults."""
    return SitePolicy() if path is None else validate(SitePolicy, read_toml(path), path)
