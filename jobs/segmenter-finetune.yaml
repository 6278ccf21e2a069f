# The starter segmenter, moved to a clinic's own labels. Add dataset=FOLDER output=FOLDER.
network: segmenter
start_from: starter
epochs: 40
max_steps_per_epoch: 50
batch_size: 2
validate_every: 10
optimiser:
  learning_rate: 0.0005
notes: >
  Fine-tuned from raydent's starter segmenter, most of whose sources state no licence, so these weights too are fit
  for research and evaluation only.
