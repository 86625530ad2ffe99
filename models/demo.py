"""The model that `make demo` converts: plain PyTorch, with a branch and a loop that depend on the input's length."""

import torch
from torch import nn


class SignalClassifier(nn.Module):
    """Classifies a batch of signals, of shape (batch, length, channels)."""

    def __init__(self, channels: int = 8, width: int = 64, classes: int = 4) -> None:
        super().__init__()
        self.embed = nn.Linear(channels, width)
        self.cell = nn.GRUCell(width, width)
        self.head = nn.Linear(width, classes)

    def forward(self, signal: torch.Tensor) -> dict[str, torch.Tensor]:
        if signal.shape[1] > 32:
            signal = signal[:, ::2]
        features = self.embed(signal).relu()
        state = features.new_zeros(features.shape[0], self.cell.hidden_size)
        for step in range(features.shape[1]):
            state = self.cell(features[:, step], state)
        return {"probabilities": self.head(state).softmax(-1)}
