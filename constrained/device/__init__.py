"""Masks applied to logits where they lie. Needs torch."""
