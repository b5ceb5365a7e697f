"""All that ``time``, ``series``, ``horizon`` and ``past_only`` add to a model."""
