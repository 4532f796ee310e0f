# The experiment of the centroIDA paper's first figure, on the demo's digits: DANN under growing label shift.
extends: digits
method: dann
tail: reversed
benchmark:
  methods: [dann, centroida]
  ratios: [1, 0.2, 0.05]
