"""How right a job is: gold, scores, comparing, calibrating and voting."""
