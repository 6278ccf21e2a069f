# The segmenter's learning rate, and how often it is shown an arch whose space has closed after an extraction.
network: segmenter
dataset: datasets/segmentations
output: searches/segmenter
epochs: 24
validate_every: 3
search:
  space:
    optimiser.learning_rate: [0.001, 0.003, 0.009]
    augment.closed_space_share: [0.05, 0.22, 0.5]
  pruning: true
