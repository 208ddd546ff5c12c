"""How real the variants look, and their scores. No constant was fitted on these photographs or with these networks."""

import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from common import command, parse, released_command

from phototype.data import load_data, read_manifest, write_manifest
from phototype.study import RealismSettings, realism
from phototype.stylize.report import scored_variants, summarise

JUDGES = ("efficientnet_b0", "convnext_tiny.fb_in22k")


def print_scores(name, folder):
    variants = scored_variants(read_manifest(folder / "manifest.csv"))
    rows = pd.DataFrame(summarise(variants) + summarise(variants.assign(phototype="all")))
    print(name, rows.filter(regex="^(?!target|kl|ssim)").round(3).to_string(index=False), sep="\n")
    print(variants["reason"].str.split("; ").explode().value_counts().to_dict(), flush=True)


def print_realism(folder, real):
    for judge in JUDGES:
        found = realism(folder, real, RealismSettings(model=judge, limit=400))
        for kind in ("unchanged", "restyled", "real"):
            own = found[kind]
            statistics = ", ".join(f"{name} {figures['auroc']:.2f}" for name, figures in own["statistics"].items())
            print(
                f"{judge}, {own['n']} {kind}: distance {own['value']:.4f} ({own['low']:.3f} to {own['high']:.3f}), "
                f"called dark {own['called_dark']['value']:.0%}. AUROC of {statistics}",
                flush=True,
            )


def main(scratch):
    options = parse(__doc__, "clinical", "dermoscopy", "ham10000", "gatys", "released", images=200, textured=14)
    releases = {"now": command}
    if "released" in options.only:
        releases["0.1.0"] = partial(released_command, scratch / "release")

    def restyle_and_judge(name, light, real):
        manifest = write_manifest(light.sample(options.images, random_state=0), scratch / f"{name}.csv")
        for release, run in releases.items():
            out = scratch / f"{name}-{release}"
            run("stylize", manifest, "--method", "pigment", "--phototypes", "V", "VI", "--out", out)
            print_scores(f"{name}, {release}", out)
            print_realism(out, real)

    if "clinical" in options.only:
        # The fitting takes the photographs whose hash starts with an even digit.
        table = load_data(options.data / "fitzpatrick17k").query("md5hash.str.contains('^[13579bdf]')")
        restyle_and_judge("clinical", *(table[table["phototype"].isin(band)] for band in (["I", "II"], ["V", "VI"])))
    if "dermoscopy" in options.only:
        milk = load_data(options.data / "milk10k", ["modality=dermoscopic"])
        restyle_and_judge(
            "dermoscopy", *(milk[milk["skin_tone_class"].isin(band)] for band in (["4", "5"], ["0", "1"]))
        )
    if "ham10000" in options.only:
        command("stylize", options.data / "ham10000", "--method", "pigment", "--out", scratch / "ham")
        print_scores("HAM10000, pigment", scratch / "ham")
    if "gatys" in options.only:
        arguments = (
            "--backbone",
            "vgg16",
            "--limit",
            options.textured,
            "--sample",
            "equal",
            "--out",
            scratch / "gatys",
        )
        command("stylize", options.data / "ham10000_full_size", *arguments)
        print_scores("HAM10000 at full size, Gatys", scratch / "gatys")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
