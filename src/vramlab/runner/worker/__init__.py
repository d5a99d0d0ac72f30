"""Inside a pytest process. A run starts dozens, so these stay clear of pydantic, rich and typer."""
