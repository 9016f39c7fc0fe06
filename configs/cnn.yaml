# The CNN with small shifts and rotations. Add `data: balanced`, or pass --data.
model: cnn
epochs: 3
batch_size: 128
rotate: 8
shift: 1
