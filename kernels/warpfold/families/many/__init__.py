"""One reduction of each of many arrays, or of them all."""
