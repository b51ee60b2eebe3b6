"""The protocols that messages arrive by.

A gateway turns its protocol into a `Message`, awaits the screen and turns the `Outcome` back.
It never scores and never runs SQL.
"""
