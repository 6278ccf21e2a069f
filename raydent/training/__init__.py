"""The one training loop, the protocol that a network meets, and the model folder."""
