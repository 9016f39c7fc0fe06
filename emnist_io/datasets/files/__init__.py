"""The datasets that read files. Only this part of ``datasets`` imports the formats."""
