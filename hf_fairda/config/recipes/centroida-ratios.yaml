# The centroIDA paper's Table 3.
extends: centroida-office-home
benchmark:
  tasks: ["Cl:Pr"]
  methods: [dan, dann, bsp, cdan, mdd, titok, centroida]
  ratios: [1, 0.2, 0.1, 0.05, 0.02]
