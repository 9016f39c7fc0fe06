"""Files behind URLs: their names, the clients that fetch them, and the disk cache."""
