from torch import nn


class LeNet5(nn.Sequential):
    """Two convolutions, two poolings and three dense layers, for colour images of any size."""

    def __init__(self, classes: int, dropout: float) -> None:
        super().__init__(
            nn.Conv2d(3, 6, 5),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(6, 16, 5),
            nn.ReLU(),
            nn.MaxPool2d(2),
            # The original's 5×5 map, so that the dense layers keep their size at 228 pixels.
            nn.AdaptiveAvgPool2d(5),
            nn.Flatten(),
            nn.Linear(400, 120),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(120, 84),
            nn.ReLU(),
            nn.Linear(84, classes),
        )
        # With PyTorch's own initial weights the signal fades through five layers, and learning is slow to start.
        for layer in list(self)[:-1]:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
