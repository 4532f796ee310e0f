# The demo: a small network, from random weights, on the digits that `--data digits` and the demo write.
method: cdan+vill
freeze_backbone: false
augmentation: none
max_steps: 600
per_device_train_batch_size: 50
learning_rate: 0.03
backbone_lr_scale: 1
bf16: false
save_strategy: "no"
worst_n: [1, 3]
benchmark:
  data: digits
  tasks: ["rendered:handwritten"]
  methods: [source_only, cdan+vill]
  metrics: [mean_class_accuracy, worst_3, worst_1]
