# MSPENet with the paper's sizes and training settings. It needs a GPU.
network: mspenet
preset: paper
dataset: datasets/implants
output: models/implants/mspenet
