"""The cloud: cases from the edge nodes, the clinicians who review them, and the versions of each model."""
