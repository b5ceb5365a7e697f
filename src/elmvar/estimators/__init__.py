"""The scikit-learn estimators: they check input, run the engine and wrap its results."""
