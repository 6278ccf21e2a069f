network: tpnet
preset: compact
dataset: [/FIXTURE/dataset]
output: /FIXTURE/search/best
start_from: null
epochs: 2
batch_size: 2
max_steps_per_epoch: null
validate_every: 1
folds: null
seed: 0
workers: 1
device: auto
cpus_per_worker: 1
notes: ''
model:
  backbone: edgeconv
  points: 32
  neighbours: 4
  transform_widths: [4]
  widths: [4, 4]
  code_width: 8
  head_widths: [8]
  dropout: 0.0
refiner_width: 0
loss: {rotation: 1.0, translation: 2.0, geodesic: 10.0}
optimiser: {base: sgd, learning_rate: 0.015, weight_decay: 0.03, schedule: cosine,
  lookahead_steps: 5, lookahead_alpha: 0.5}
augment: {upright_share: 0.95, mirror: true, stretch: 0.04, bumps_mm: 0.12, normal_noise: 0.05,
  margin_share: 0.25, closed_share: 0.15, bracket_share: 0.1}
