"""From users' files to cohort stores."""
