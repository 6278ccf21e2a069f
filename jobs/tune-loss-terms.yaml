# The TP-Net paper's table 1: all three loss terms, against leaving out either of the two for rotation.
network: tpnet
dataset: datasets/arches
output: searches/loss-terms
epochs: 40
validate_every: 10
model: {points: 64}
refiner_width: 0  # TP-Net alone, as in the paper
search:
  space:
    loss:
      - {rotation: 10, translation: 100, geodesic: 10}
      - {rotation: 10, translation: 100, geodesic: 0}
      - {rotation: 0, translation: 100, geodesic: 10}
