"""``python -m train``: OCR, eigenvalues or plain reading, with a report of where the time goes."""
