"""The arithmetic of `agreement`: which rows the model is asked, and how many the proxy may answer."""
