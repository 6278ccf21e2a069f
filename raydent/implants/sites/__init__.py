"""From crown slices to implant sites, each with its axis."""
