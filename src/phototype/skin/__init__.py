"""Skin colour: the six phototypes, the skin and lesion finders, the rendering and the tone estimate."""
