# The demo: a small network, from random weights, on the digits that `--data digits` and the demo write.
freeze_backbone: false
max_steps: 1000
optim: adamw_torch_fused
learning_rate: 3e-3
backbone_lr_scale: 1
bf16: false
save_strategy: "no"
worst_n: [1, 3]
benchmark:
  data: digits
  tasks: ["rendered:handwritten"]
  methods: [source_only, fairem]
  metrics: [mean_class_accuracy, worst_3, worst_1]
