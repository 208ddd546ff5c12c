"""Skin colour: the six phototypes, skin and lesion masks, and the pigment shift (the one user of torch)."""
