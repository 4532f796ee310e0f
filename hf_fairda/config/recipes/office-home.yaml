# Each method's published Office-Home settings, from TLlib or from its authors' code. Choose one with --method.
backbone: timm/resnet50.tv_in1k
freeze_backbone: false
squash: true
augmentation: resized_crop
method: cdan
per_device_train_batch_size: 32
max_steps: 30000
optim: sgd
learning_rate: 1e-2
lr_gamma: 1e-3
weight_decay: 1e-3
max_grad_norm: 0
save_steps: 1000
per_method:
  source_only: {max_steps: 2500, learning_rate: 1e-3, lr_gamma: 3e-4, weight_decay: 5e-4}
  dan: {max_steps: 10000, learning_rate: 3e-3, lr_gamma: 3e-4, weight_decay: 5e-4}
  dann:
    method_args: {ramp_steps: 1000}
  cdan:
    method_args: {ramp_steps: 1000, randomized: false}
  bsp:
    max_steps: 33000
    learning_rate: 3e-3
    method_args: {ramp_steps: 1000, pretrain_steps: 3000}
  mdd:
    learning_rate: 4e-3
    lr_gamma: 2e-4
    weight_decay: 5e-4
    method_args: {ramp_steps: 1000, bottleneck_dim: 2048}
  mcc:
    per_device_train_batch_size: 36
    learning_rate: 5e-3
    method_args: {bottleneck_dim: 2048}
  atdoc:
    per_device_train_batch_size: 36
    max_steps: 6050
    lr_gamma: null
    augmentation: crop
  titok:
    per_device_train_batch_size: 50
    max_steps: 10000
    learning_rate: 1e-3
    backbone_lr_scale: 1
    lr_gamma: 0
    nesterov: false
    weight_decay: 5e-4
  sentry:
    per_device_train_batch_size: 16
    num_train_epochs: 70
    learning_rate: 1e-3
    lr_gamma: 1e-4
    weight_decay: 5e-4
    augmentation: crop
  centroida:
    per_device_train_batch_size: 50
    max_steps: 20000
    learning_rate: 5e-3
    lr_gamma: 5e-4
  pda:
    backbone: timm/resnet50_clip.openai
    freeze_backbone: true
    squash: false
    crop_pct: 1
    num_train_epochs: 10
    learning_rate: 3e-3
    nesterov: false
    weight_decay: 5e-4
    method_args: {pseudo_labels: zero_shot, threshold: 0.8}
benchmark:
  data: office-home
  methods: [source_only, dan, dann, cdan, bsp, mdd, mcc, atdoc, titok, sentry, centroida, pda]
