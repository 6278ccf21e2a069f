# MSPENet's patch sizes: each of 5 to 10 alone, and their 20 sets of three. Results: docs/tuning-results.md.
network: mspenet
dataset: datasets/cbct-phantoms
output: searches/patch-sizes
epochs: 10
max_steps_per_epoch: 100
validate_every: 5
looks_twice: false
view: {crop_px: 64}
augment: {on_site_share: 0.8, shift_mm: 22}
model: {width: 8, branches: CTTT, decoder_widths: [32, 24, 16]}
search:
  space:
    model.patch_sizes: [
      [5], [6], [7], [8], [9], [10],
      [5, 6, 7], [5, 6, 8], [5, 6, 9], [5, 6, 10], [5, 7, 8],
      [5, 7, 9], [5, 7, 10], [5, 8, 9], [5, 8, 10], [5, 9, 10],
      [6, 7, 8], [6, 7, 9], [6, 7, 10], [6, 8, 9], [6, 8, 10],
      [6, 9, 10], [7, 8, 9], [7, 8, 10], [7, 9, 10], [8, 9, 10],
    ]
