"""How implant sites are labelled, drawn, exported, corrected and evaluated."""
