"""The jit decorators, vector lanes, random variates and small dense linear algebra."""
