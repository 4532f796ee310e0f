# The VILL paper's Office-31 experiment (its Figure 2).
extends: office31
method: cdan+vill
method_args: {alpha: 5, beta: 0.05, vill_steps: 1000}
per_method:
  # A PDA run can end before step 1,000, so its class weights are updated ten times a run instead.
  pda:
    method_args: {vill_steps: 0}
benchmark:
  methods: [cdan, cdan+vill, mdd, mdd+vill, atdoc, atdoc+vill, pda, pda+vill]
  metrics: [worst_5, worst_10, accuracy]
  tasks: ["D:A", "W:A", "A:W", "D:W"]
