"""Reviewing the quarantine. The pages, the API and the command line all call these modules."""
