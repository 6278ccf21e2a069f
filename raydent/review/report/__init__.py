"""`report.html`, and what the stages draw their pictures with."""
