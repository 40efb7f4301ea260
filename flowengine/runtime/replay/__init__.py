"""A recorded run, as a resume, a replay or a fork reads it."""
