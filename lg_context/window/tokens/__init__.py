"""Counting tokens as providers bill them."""
