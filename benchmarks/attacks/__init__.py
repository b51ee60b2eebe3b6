"""Present-day mail attacks, and wanted mail that looks like them, built as real MIME."""
