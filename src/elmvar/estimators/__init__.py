"""The scikit-learn estimators: they check input, call a fit or an update, and wrap results."""
