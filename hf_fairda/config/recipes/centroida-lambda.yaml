# The centroIDA paper's sweep of lambda (its Figure 5). Its text does not name the four tasks; these are our choice.
extends: centroida-office-home
benchmark:
  tasks: ["Cl:Pr", "Pr:Cl", "Ar:Rw", "Rw:Ar"]
  methods:
    - centroida:centroid_weight=0
    - centroida:centroid_weight=1
    - centroida:centroid_weight=3
    - centroida:centroid_weight=5
    - centroida:centroid_weight=7
    - centroida:centroid_weight=9
