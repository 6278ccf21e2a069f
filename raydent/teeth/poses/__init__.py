"""From crowns to poses, with their expected errors and flags."""
