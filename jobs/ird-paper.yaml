# IRD with the paper's sizes and training settings. It needs a GPU.
network: ird
preset: paper
dataset: datasets/implants
output: models/implants/ird
