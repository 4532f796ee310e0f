# The centroIDA paper's Table 4, whose tasks come from both of its benchmarks.
extends: centroida-office-home
benchmark:
  methods:
    - source_only
    - centroida:balanced_source=false
    - centroida:centroid_weight=0
    - centroida:pair_weight=0
    - centroida
  parts:
    - {recipe: centroida-office-home, tasks: ["Cl:Pr", "Pr:Ar"]}
    - {recipe: centroida-domainnet40, tasks: ["R:C", "R:P", "P:C"]}
