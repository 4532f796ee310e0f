"""The worst-N metric. This folder is what `evaluate.load` reads and what is published as a Space."""
