# The experiment of the centroIDA paper's first figure, on the demo's digits: DANN under growing label shift.
extends: digits
method: dann
tail: reversed
augmentation: none
crop_pct: 0.875
max_steps: 600
optim: sgd
learning_rate: 0.03
per_device_train_batch_size: 50
benchmark:
  methods: [dann, centroida]
  ratios: [1, 0.2, 0.05]
