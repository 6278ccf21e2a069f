# The TSIPR paper's table 3: convolutions (C) against transformers (T) in each GLFIB.
network: mspenet
dataset: datasets/cbct-phantoms
output: searches/glfib-branches
epochs: 10
max_steps_per_epoch: 100
validate_every: 5
looks_twice: false
view: {crop_px: 64}
augment: {on_site_share: 0.8, shift_mm: 22}
model: {width: 8, decoder_widths: [32, 24, 16]}
search:
  space:
    model.branches: [TTTT, CTTT, CCTT, CCCT, CCCC]
  finalists: 4
