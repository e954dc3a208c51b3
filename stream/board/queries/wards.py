"""The wards to which a query is limited."""

from alerts.site import fold_ward

Wards = frozenset[str] | None  # by their folded names; None stands for all


def is_within(ward: str | None, wards: Wards) -> bool:
    return wards is None or fold_ward(ward or "") in wards
