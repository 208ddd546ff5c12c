"""Skin-tone fairness for dermatology AI. Research software, not a medical device."""

import os

__version__ = "0.1.0"

# albumentations otherwise asks PyPI for its newest version whenever it is imported.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
