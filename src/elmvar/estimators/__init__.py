"""The scikit-learn estimators: they check input, call one fit and wrap its results."""
