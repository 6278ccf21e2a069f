# The starter segmenter. docs/segmentation.md says how its two datasets are prepared.
network: segmenter
preset: compact
dataset: [datasets/segmentations, datasets/segmentation-phantoms]
output: models/segmentation
notes: >
  raydent's starter segmenter. It learned from a few generated arches, and from real ones that their
  publishers segmented: 3D-IOSSeg (published with Fast-TGCN, github.com/MIVRC/Fast-TGCN, as decimated in
  github.com/jcthomas531/intraoralSegmentation), github.com/Wei546/MeshSegNet, github.com/Elhassnaoui2001/MeshS
  and github.com/Alsheghri/Teeth-Segmentation. The labels are those authors' work. Eight of Wei546's arches have
  model-labelled tooth numbers, so only their outlines were learned. Wei546's repository is under the MIT licence
  and does not say where its scans came from, and the others state no licence, so these weights are fit for research
  and evaluation only. No scan of Teeth3DS was trained on. The arches had 10,000 to 16,000 faces each. Nearly all the
  milk teeth, prepared teeth, brackets and bases that it saw were simulated.
