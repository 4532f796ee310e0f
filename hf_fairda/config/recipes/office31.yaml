# Each method's published Office-31 settings, where they differ from Office-Home's. Choose one with --method.
extends: office-home
max_steps: 20000
per_method:
  bsp: {max_steps: 23000}
  mdd:
    method_args: {bottleneck_dim: 1024}
  mcc:
    max_steps: 10000
    method_args: {bottleneck_dim: 1024}
  # 100 passes over Amazon, the larger domain of three tasks in the VILL paper's four.
  atdoc: {max_steps: 7800}
  pda:
    num_train_epochs: 20
    method_args: {pseudo_labels: learnt, threshold: 0.9}
benchmark:
  data: office31
