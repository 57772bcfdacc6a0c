"""Chooses the `Stop` that meets an `Aim`, and vouches for it."""
