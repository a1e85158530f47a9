"""The ledger, its MLflow mirror, and recall of earlier runs."""
