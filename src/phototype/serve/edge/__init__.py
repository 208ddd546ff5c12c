"""The edge node: it answers users by itself, and exchanges cases and models with the cloud."""
