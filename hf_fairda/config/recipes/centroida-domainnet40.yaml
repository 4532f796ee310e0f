# The centroIDA paper's Table 2. The paper gives no DomainNet settings for its baselines, so they keep Office-Home's.
extends: centroida-office-home
imbalance_ratio: null
per_method:
  centroida: {learning_rate: 1e-2}
  sentry:
    num_train_epochs: 60
    method_args: {source_share: 0.333}
benchmark:
  data: domainnet40
