# The starter pose model. docs/poses.md says how its two datasets are prepared.
network: tpnet
preset: compact
dataset: [datasets/arches, datasets/arch-phantoms]
output: models/poses
epochs: 260
validate_every: 20
notes: >
  raydent's starter pose model. It learned from segmented arches of 3D-IOSSeg (published with Fast-TGCN,
  github.com/MIVRC/Fast-TGCN, whose authors segmented them), as decimated in
  github.com/jcthomas531/intraoralSegmentation, and from a few generated arches. Neither source states a
  licence, so these weights are fit for research and evaluation only. The poses that it learned were computed by
  registering each crown to a mean crown of its type, not placed by dentists. Its errors show how well it
  learned that labelling: they are not clinical accuracy, nor comparable with the paper's.
