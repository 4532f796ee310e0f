# The VILL paper's Table 2.
extends: vill-office-home
benchmark:
  methods: [cdan, "cdan+vill:rebalance=false", "cdan+vill:reweight=false", cdan+vill]
