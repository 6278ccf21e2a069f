# The TP-Net paper's table 1: its EdgeConv backbone against PointNet.
network: tpnet
dataset: datasets/arches
output: searches/backbone
epochs: 40
validate_every: 10
model: {points: 64}
refiner_width: 0  # TP-Net alone, as in the paper
search:
  space:
    model.backbone: [edgeconv, pointnet]
