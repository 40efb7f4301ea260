"""`flow test`: cases in `*.test.yaml` files, run through the same gate as any run."""
