"""`flow eval`: a batch for each variant of a workflow, scored and compared."""
