"""Recording a real application's memory, and reading such recordings."""
