"""What is said of a result: the JSON report, the table, truth scores, previews and pages."""
