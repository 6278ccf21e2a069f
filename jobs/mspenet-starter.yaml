# The starter MSPENet. docs/implants.md says how its two datasets are made.
network: mspenet
preset: compact
dataset: [datasets/cbct-phantoms, datasets/cbct-erased]
output: models/implants/mspenet
notes: >
  One of the two networks of raydent's starter implant model. It learned from simulated CBCT slices
  (`raydent phantoms`), and from eight real slices of four patients (Sirona GALILEOS; test images of
  doi 10.1109/ICBME49163.2019.9030426) in which teeth were erased at model-labelled positions. That source
  states no licence, so these weights are fit for research and evaluation only. No position that it learned
  was planned by a dentist, and it knows nothing of bone volume, nerves or sinuses: its outputs are proposals
  for review, not a surgical plan. The figures below are on simulated slices, and are not clinical accuracy;
  docs/implants.md gives those on real scans.
