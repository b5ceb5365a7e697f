"""Intervals on real data: diabetes progression in 442 patients, which scikit-learn ships.

The data are those of Efron, Hastie, Johnstone and Tibshirani, "Least angle regression", 2004.
"""

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from elmvar import ELMRegressor
from elmvar.metrics import coverage

data = load_diabetes(scaled=False)
X, X_test, y, y_test = train_test_split(data.data, data.target, random_state=0)

model = ELMRegressor(random_state=0).fit(X, y)
found = model.predict_distribution(X_test)
lower, upper = found.interval(0.9)

print(f"RMSE on {len(y_test)} new patients: {np.sqrt(np.mean((found.mean - y_test) ** 2)):.0f}")
print(f"The 90% intervals hold {coverage(y_test, lower, upper):.0%} of them.")
print(f"The first: {found.mean[0]:.0f} ({lower[0]:.0f} to {upper[0]:.0f}); seen {y_test[0]:.0f}")
ranked = np.argsort(-model.feature_importances_)[:3]
print("The inputs that matter most:", ", ".join(data.feature_names[index] for index in ranked))
