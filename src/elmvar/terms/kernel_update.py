"""Moved to `elmvar.terms.kernel`."""

from elmvar.terms.kernel import UpdatedKernel, with_more_centres, with_updated_variance

__all__ = ["UpdatedKernel", "with_more_centres", "with_updated_variance"]
