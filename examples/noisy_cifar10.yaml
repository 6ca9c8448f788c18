# riskzoo compare --config examples/noisy_cifar10.yaml
# A recipe for a GPU that aims at 0.70 clean test accuracy. Its result has not been measured.
# Four in five training labels are redrawn. The validation rows are cut from those noisy rows.
data: cifar10
shift: label_noise:rate=0.8
goal: accuracy
risk: entropic:t=[-0.5,-0.7,-1]
model: vgg11:norm=batch
validation: 0.1
epochs: 120
torch_optimizer: sgd:momentum=0.9
lr: 0.05
l2: [1e-4, 5e-4]
