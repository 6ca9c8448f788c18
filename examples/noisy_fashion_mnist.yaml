# riskzoo compare --config examples/noisy_fashion_mnist.yaml
# Four in five training labels are redrawn. The validation rows are cut from those noisy rows.
data: fashion_mnist
shift: label_noise:rate=0.8
goal: accuracy
risk: entropic:t=-0.7
model: convnet:width=8,dropout=0.1
validation: 0.1
epochs: 15
lr: 0.005
