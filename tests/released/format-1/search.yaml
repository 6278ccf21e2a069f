network: tpnet
epochs: 2
batch_size: 2
validate_every: 1
refiner_width: 0
model: {points: 32, neighbours: 4, transform_widths: [4], widths: [4, 4], code_width: 8, head_widths: [8]}
search:
  seeds: 1
  space:
    optimiser.base: [adam, sgd]
