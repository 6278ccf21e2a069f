"""Training the implant networks: their jobs, dataset rows, augmentation and learners."""
