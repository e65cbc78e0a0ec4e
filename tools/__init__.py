"""Programs for those who work on Nodeward. They are not shipped."""
