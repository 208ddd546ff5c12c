"""The verdict, and the sentences that explain it."""

from typing import Any

from phototype.audit.cases import UNKNOWN, Cases
from phototype.errors import some_of
from phototype.skin.phototypes import PHOTOTYPES, members


def decide(cases: Cases, sections: list[dict[str, Any]], tolerance: float) -> dict[str, Any]:
    """Only recorded groups count: a model trained on our shift and tested on it shows robustness, not fairness."""
    recorded = [section for section in sections if section["evidence"] == "recorded"]
    by, points = " and ".join(cases.by), f"{100 * tolerance:g} points"
    present = [name for section in recorded for name, group in section["groups"].items() if group["n"]]
    covered = {tone for name in present for part in name.split(", ") for tone in members(part)}
    not_covered = [tone for tone in PHOTOTYPES if tone not in covered] if cases.by_phototype else []
    needed: dict[str, int] = {}
    for section in recorded:
        needed |= {name: max(more, needed.get(name, 0)) for name, more in section["more_lesions_needed"].items()}

    gaps = [(pair, section) for section in recorded for pair in section["pairs"] if pair["finding"] == "gap"]
    reasons = [reason for section in recorded for reason in _obstacles(cases, section, len(recorded) > 1)]
    if not recorded:
        kinds = {"estimated": "estimated tones", "synthetic": "restyled images"}
        others = " and ".join(dict.fromkeys(kinds[section["evidence"]] for section in sections))
        reasons = [f"No image has a recorded {by}" + (f", and {others} can't show fairness." if others else ".")]

    if gaps:
        pair, section = max(gaps, key=lambda found: abs(found[0]["value"]))
        better, worse = pair["groups"] if pair["value"] > 0 else pair["groups"][::-1]
        low, high = sorted(abs(100 * pair[end]) for end in ("low", "high"))
        where = f" on {section['modality']} images" if len(recorded) > 1 and section["modality"] else ""
        verdict, reasons, needed = "gap", [], {}
        summary = (
            f"The model does worse for {by} {worse} than for {better}{where}, by {abs(100 * pair['value']):.0f} points "
            f"of mean recall (95% interval {low:.0f} to {high:.0f}). The tolerance is {points}."
        )
    elif reasons:
        verdict, summary = (
            "inconclusive",
            f"These images can't show whether the model is equally accurate for each {by}.",
        )
    else:
        verdict, summary = (
            "within_tolerance",
            f"The model's mean recall differs by less than {points} between the {by} groups tested.",
        )
    if not_covered and recorded:
        reasons.append(f"Nothing is known about phototype {some_of(not_covered, 6)}: there are no such images.")
    if needed:
        counts = some_of((f"{more:,} for {name}" for name, more in needed.items()), 8)
        reasons.append(f"If the estimates held, about this many more lesions would decide: {counts}.")
    return {
        "verdict": verdict,
        "summary": summary,
        "reasons": reasons,
        "not_covered": not_covered,
        "more_lesions_needed": needed,
    }


def _obstacles(cases: Cases, section: dict[str, Any], name_modality: bool) -> list[str]:
    """Everything that keeps a section from being within tolerance."""
    groups = {name: group for name, group in section["groups"].items() if group["n"] and name != UNKNOWN}
    obstacles = []
    if len(groups) < 2:
        obstacles.append("There is only one group, so nothing to compare it with.")
    if undecided := [pair for pair in section["pairs"] if pair["finding"] == "inconclusive"]:
        if apart := [" and ".join(pair["groups"]) for pair in undecided if pair["value"] is None]:
            obstacles.append(f"Some groups share no diagnosis: {some_of(apart, 3)}.")
        if len(apart) < len(undecided):
            obstacles.append(
                f"For {len(undecided) - len(apart)} of {len(section['pairs'])} pairs of groups, the interval neither "
                "shows a gap nor lies inside the tolerance."
            )
    # A model that always gives one answer is equal in every group, and of no use in any.
    if weak := [
        name for name, group in groups.items() if group["balanced_accuracy"]["low"] <= 1 / len(group["classes"])
    ]:
        obstacles.append(f"The model is not shown to beat chance for {some_of(weak, 8)}.")
    if cases.by_phototype and not section["has_dark_skin"]:
        obstacles.append("There is no image of phototype V or VI.")
    prefix = f"{(section['modality'] or 'other').capitalize()} images: " if name_modality else ""
    return [prefix + obstacle for obstacle in obstacles]
