"""Record demonstrations that hold no actions as a Minari dataset."""

import gpil_data

gpil_data.build_dataset("navigation", coverage=0.25, actions=False, dataset_id="mine/rooms-v0")
