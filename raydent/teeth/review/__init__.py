"""How tooth poses are labelled, drawn, exported, corrected and evaluated."""
