# TP-Net's λ1, λ2 and λ3. Of the 27 points, 19 differ by more than a common factor. Results: docs/tuning-results.md.
network: tpnet
dataset: datasets/arches
output: searches/loss-weights
epochs: 48
validate_every: 3
model:
  points: 64
refiner_width: 64
search:
  space:
    loss.rotation: [1, 10, 100]
    loss.translation: [1, 10, 100]
    loss.geodesic: [1, 10, 100]
  up_to_scale: true
  pruning: true
