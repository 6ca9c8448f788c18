# Each study is a grid: its data (one spec for each noise level) x its rows x its seeds. Without
# `rows`, one model is trained under each risk. The risks are also the metrics of every table.
# `training` holds fields of riskzoo_training.Settings.

noisy_labels_shift:
  title: Noisy training labels, clean test labels
  tables: [3, 4, 5]
  figures: {data: 2, boundaries: 3, losses: 4 and 5, steps: 6}
  data:
    0.2: noisy_labels_shift:noise=0.2
    0.3: noisy_labels_shift:noise=0.3
    0.4: noisy_labels_shift:noise=0.4
    0.8: noisy_labels_shift:noise=0.8
  protocol: &plain_descent
    torch_optimizer: sgd
    schedule: constant
    batch_size: 5000
    anneal: 0
    standardize: false
    l2: 0
    holdout: 0
  training: {tolerance: 1e-4, lr: 1e-2, epochs: 3000}
  risks: &noisy_label_risks
    expected: mean
    cvar: cvar:alpha=0.3
    entropic: entropic:t=-0.5
    human: human_aligned:a=0.4,b=0.8
    inverted_cvar: inverted_cvar:alpha=0.7
    mean_variance: mean_variance:c=1
    trimmed: trimmed:alpha=0.3

noisy_labels_no_shift:
  title: Noisy training and test labels
  tables: [6, 7, 8]
  figures: {boundaries: 7, losses: 8 and 9, steps: 10}
  data:
    0.2: noisy_labels_no_shift:noise=0.2
    0.3: noisy_labels_no_shift:noise=0.3
    0.4: noisy_labels_no_shift:noise=0.4
    0.8: noisy_labels_no_shift:noise=0.8
  protocol: *plain_descent
  training: {tolerance: 1e-4, lr: 1e-2, epochs: 3000}
  risks: *noisy_label_risks

covariate_shift:
  title: Covariate shift
  tables: [9, 10]
  figures: {data: 11, steps: 12, boundaries: 13, losses: 13}
  data: covariate_shift
  protocol: *plain_descent
  training: {tolerance: 1e-4, lr: 1e-3, epochs: 3000}
  risks:
    expected: mean
    cvar: cvar:alpha=0.1
    entropic: entropic:t=10
    human: human_aligned:a=0.4,b=0
    inverted_cvar: inverted_cvar:alpha=0.1
    mean_variance: mean_variance:c=50
    trimmed: trimmed:alpha=0.1

minority_group:
  title: Regression with a minority group
  tables: [11, 12]
  figures: {losses: 14, steps: 15}
  data: minority_group
  protocol: *plain_descent
  training: {tolerance: 1e-4, lr: 1e-3, epochs: 5000}
  risks:
    expected: mean
    cvar: cvar:alpha=0.1
    entropic: entropic:t=0.5
    human: human_aligned:a=0.5,b=0
    inverted_cvar: inverted_cvar:alpha=0.9
    mean_variance: mean_variance:c=0.5
    trimmed: trimmed:alpha=0.1

label_shift_regression:
  title: Regression with shifted training targets
  tables: [13, 14]
  figures: {losses: 16, steps: 17}
  data: label_shift_regression
  protocol: *plain_descent
  training: {tolerance: 1e-4, lr: 1e-2, epochs: 5000}
  risks:
    expected: mean
    cvar: cvar:alpha=0.9
    entropic: entropic:t=-1
    human: human_aligned:a=0.1,b=0.9
    inverted_cvar: inverted_cvar:alpha=0.9
    mean_variance: mean_variance:c=0.1
    trimmed: trimmed:alpha=0.1

# The paper gives no settings for its comparison of optimizers, so these two studies use ours.
optimizers_noisy_labels:
  title: CVaR optimizers on noisy labels
  figures: {optimizers: 18}
  data: noisy_labels_no_shift:noise=0.2
  seeds: 1
  training: &short_run {batch_size: 256, epochs: 40, l2: 1e-3}
  risks:
    expected: mean
    cvar: cvar:alpha=0.3
  rows: &cvar_optimizers
    mean loss: {risk: expected}
    first_order: {risk: cvar}
    trunc_cvar: {risk: cvar, optimizer: trunc_cvar}
    soft_cvar: {risk: cvar, optimizer: soft_cvar}
    ada_cvar: {risk: cvar, optimizer: ada_cvar}
    cressie_read_dro: {risk: cvar, optimizer: cressie_read_dro}
    marginal_dro: {risk: cvar, optimizer: marginal_dro}
    newton: {risk: cvar, optimizer: newton}

# On noisy labels a constant minimises CVaR. Here the optimum is a useful model.
optimizers_minority_group:
  title: CVaR optimizers on the minority group
  figures: {optimizers: 18}
  data: minority_group
  seeds: 1
  training: *short_run
  risks:
    expected: mean
    cvar: cvar:alpha=0.1
  rows: *cvar_optimizers

imagenet:
  title: Pretrained ImageNet classifiers
  tables: [1]
  data: imagenet
  seeds: 1
  training: {epochs: 0}
  risks:
    expected: mean
    cvar: cvar:alpha=0.05
    entropic: entropic:t=-1
    human: human_aligned:a=0.4,b=0.3
    inverted_cvar: inverted_cvar:alpha=0.95
    mean_variance: mean_variance:c=1
    trimmed: trimmed:alpha=0.05
  rows:
    GoogLeNet: {model: "torchvision:name=googlenet"}
    Inception: {model: "torchvision:name=inception_v3"}
    ResNet-18: {model: "torchvision:name=resnet18"}
    ShuffleNet: {model: "torchvision:name=shufflenet_v2_x1_0"}
    VGG-11: {model: "torchvision:name=vgg11"}

# The paper gives the rate, the batch size and the epochs, but does not name the optimizer.
cifar10_noisy:
  title: CIFAR-10 with 80% of the training labels redrawn
  tables: [15, 16]
  data: {0.8: "cifar10:augment=false"}
  shifts: ["label_noise:rate=0.8"]
  model: vgg11
  seeds: 1
  protocol: *plain_descent
  training: {torch_optimizer: "sgd:momentum=0.9", lr: 5e-3, epochs: 150, micro_batch_size: 1000}
  risks:
    expected: mean
    cvar: cvar:alpha=0.9
    entropic: entropic:t=-0.5
    human: human_aligned:a=0.8,b=0.2
    inverted_cvar: inverted_cvar:alpha=0.9
    mean_variance: mean_variance:c=-0.1
    trimmed: trimmed:alpha=0.05
