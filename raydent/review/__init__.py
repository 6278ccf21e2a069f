"""What is the same for every stage: the queue, reviewers' decisions, labels, the evaluation and the report."""
