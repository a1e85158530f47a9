"""Trains a network with one hidden layer, and saves its class probabilities for the test rows."""

import sys

import numpy as np

HIDDEN = 4
STEPS = 300
RATE = 0.5
MOMENTUM = 0.0

data = np.load(sys.argv[1])
x, test_x = data["train_x"], data["test_x"]
targets = np.eye(3)[data["train_y"]]

rng = np.random.default_rng(0)
w1, b1 = rng.normal(0, 1, (2, HIDDEN)), rng.normal(0, 1, HIDDEN)
w2, b2 = rng.normal(0, 0.1, (HIDDEN, 3)), np.zeros(3)
weights = [w1, b1, w2, b2]
velocities = [np.zeros_like(weight) for weight in weights]


def forward(inputs):
    hidden = np.tanh(inputs @ w1 + b1)
    logits = hidden @ w2 + b2
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return hidden, odds / odds.sum(axis=1, keepdims=True)


for _ in range(STEPS):
    hidden, chances = forward(x)
    at_output = (chances - targets) / len(x)
    at_hidden = at_output @ w2.T * (1 - hidden**2)
    gradients = [x.T @ at_hidden, at_hidden.sum(0), hidden.T @ at_output, at_output.sum(0)]
    for weight, velocity, gradient in zip(weights, velocities, gradients, strict=True):
        velocity[...] = MOMENTUM * velocity - RATE * gradient
        weight += velocity

np.save(sys.argv[2], forward(test_x)[1])
