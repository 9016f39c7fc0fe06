# A model light enough for the loader to matter on a CPU. Compare with --loader torch.
model: mlp
epochs: 5
batch_size: 256
