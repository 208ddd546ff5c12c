"""Skin colour: the six phototypes, skin and lesion masks, the pigment shift and the tone estimate."""
