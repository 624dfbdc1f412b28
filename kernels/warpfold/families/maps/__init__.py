"""Instructions followed by maps over the same values: softmax, norms, losses and gradients."""
