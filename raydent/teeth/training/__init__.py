"""Training the pose networks: their job, dataset rows, augmentation and learner."""
