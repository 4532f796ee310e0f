# The centroIDA paper's Table 1. Change the ratio with --imbalance_ratio.
extends: office-home
method: centroida
imbalance_ratio: 0.05
benchmark:
  methods: [source_only, dan, dann, bsp, cdan, mdd, titok, centroida]
  metrics: [mean_class_accuracy]
