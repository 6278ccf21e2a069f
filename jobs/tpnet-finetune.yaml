# The starter pose model, moved to a clinic's own labels. Add dataset=FOLDER output=FOLDER.
network: tpnet
start_from: starter
epochs: 60
max_steps_per_epoch: 25
batch_size: 32
validate_every: 20
optimiser:
  learning_rate: 0.002
notes: >
  Fine-tuned from raydent's starter pose model, whose sources state no licence, so these weights too are fit for
  research and evaluation only.
