# TP-Net as published (Ding et al., 2024). These are the `paper` preset's values, written out.
network: tpnet
preset: paper
epochs: 50
batch_size: 32
model:
  backbone: edgeconv  # or pointnet, the paper's baseline
  points: 3000
  neighbours: 20
  widths: [64, 64, 128, 256]
  code_width: 1024
  dropout: 0.6
loss:
  rotation: 10
  translation: 100
  geodesic: 10
optimiser:
  method: adam
  learning_rate: 1.0e-5
  lookahead_steps: 5
  lookahead_alpha: 0.5
