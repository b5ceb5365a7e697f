"""All that ``coordinates`` and ``time`` add: folds, fields and forecasts."""
