"""Train on ten demos of a Meta-World task without one part of the recipe for slow simulators.

python benchmarks/without.py support|moving|pushing|cloning|repeating|smoothing NAME SEED
"""

import sys
from contextlib import nullcontext
from unittest.mock import patch

import ten_demos

from gpil_models.rewards.support import SupportEnsemble


def progress_alone(model, rows, autocast=False):
    return model.members(model.encoder(rows))[..., 0].clamp(0, 1) ** 3


PATCHES = {
    "support": patch.object(SupportEnsemble, "forward", progress_alone),
    "moving": patch("gpil_models.data.moved.MOST_STATES", 0),
}
SETTINGS = {
    "pushing": ("td3.push=0",),
    "cloning": ("td3.clone_updates=0", "td3.clone_weight=0"),
    "repeating": ("td3.repeat_weight=0",),
    "smoothing": ("td3.smoothing=0",),
}


def run(part, name, seed, **options):
    with PATCHES.get(part, nullcontext()):
        return ten_demos.run(name, seed, set=() if part in PATCHES else SETTINGS[part], **options)


if __name__ == "__main__":
    print(run(sys.argv[1], sys.argv[2], int(sys.argv[3]))["success_rate"])
