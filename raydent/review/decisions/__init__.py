"""Reviewers' decisions: their log, how edited exports get into it, and how the tables follow from it."""
