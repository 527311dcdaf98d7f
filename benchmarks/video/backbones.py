"""Compare backbones by their speed, and by how well the patch distance alone finds near misses.

    python benchmarks/video/backbones.py fetch timm/resnet18.a1_in1k facebook/dinov2-small

It reads only the clips' last frames, so it costs a twentieth of a fit.
"""

import sys
import time

import numpy as np
from near_misses import FAULTS, last_frames, shifted

from gpil_models.rewards.metrics import auroc
from gpil_models.vision.backbone import Backbone
from gpil_models.vision.frames import reshot
from gpil_models.vision.patches import smoothed, worst_patch
from gpil_models.vision.sight import end_banks

VIEWS = 2  # reshot ones of each demo's last frame


def main(name: str, *backbones: str) -> None:
    demos, rng = last_frames(f"{name}/train-v0"), np.random.default_rng(0)
    views = [np.concatenate([x[None], np.moveaxis(reshot(np.stack([x] * VIEWS), rng), 1, 3)]) for x in demos]
    scored = [last_frames(f"{name}/{kind}-v0") for kind in ("test", *FAULTS)]
    for backbone in map(Backbone.named, backbones):
        backbone(demos[:1])
        began = time.process_time()
        ends = backbone(np.concatenate(views)).split(VIEWS + 1)
        print(
            f"{backbone.name}: {len(demos) * (VIEWS + 1) / (time.process_time() - began):.0f} frames a second"
        )
        bank = end_banks(ends).flatten(0, 1)
        for view, change in ("as filmed", np.copy), ("shifted", shifted):
            good, *bad = (-worst_patch(smoothed(backbone(change(x))), bank).cpu().numpy() for x in scored)
            print(
                f"  {view}:", *(f"{kind} {auroc(good, x):.3f}" for kind, x in zip(FAULTS, bad, strict=True))
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
