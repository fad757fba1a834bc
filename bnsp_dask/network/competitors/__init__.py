"""Methods to compare with, each a function from a training sample to predictions."""
