"""The default sampler, which works in the subjects' eigenbasis and factorises nothing large."""
