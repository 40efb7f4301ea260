"""`flow diff`: what an edit changes in a workflow, and whether that widens what it may do."""
