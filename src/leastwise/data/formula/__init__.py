"""The formula language: its grammar, its algebra of terms, and its evaluator."""
