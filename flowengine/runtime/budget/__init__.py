"""Budgets, and what each call reserves of them."""
