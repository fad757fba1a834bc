"""The table of variables, and opening and writing stores."""
