"""`gpil label`: from a dataset to a folder of labels, and from that folder to new datasets."""
