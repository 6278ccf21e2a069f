"""What a stage provides, and the list of stages. All that the generic layers know of teeth or implants is here.

`docs/stages.md` is the guide to writing one.
"""
