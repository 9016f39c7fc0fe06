# The most accurate recipe for EMNIST. Add `data: balanced`, or pass --data.
model: resnet
epochs: 10
batch_size: 128
learning_rate: 0.004
balance: true
augment:
  - RandomAffine: {degrees: 10, translate: [0.06, 0.06], scale: [0.9, 1.1], shear: 8, interpolation: bilinear}
