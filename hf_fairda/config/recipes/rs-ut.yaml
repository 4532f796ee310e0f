# Office-Home RS-UT (Tan et al. 2020): the published lists give the source and the target opposite long tails.
extends: office-home
method: sentry
benchmark:
  data: office-home-rsut
  tasks: ["Rw_RS:Pr_UT", "Rw_RS:Cl_UT", "Pr_RS:Rw_UT", "Pr_RS:Cl_UT", "Cl_RS:Rw_UT", "Cl_RS:Pr_UT"]
  methods: [source_only, dann, mdd, sentry, centroida]
  metrics: [mean_class_accuracy, worst_5]
