"""The one front door: whatever starts, resumes, decides or cancels a run does it here."""
