"""One self-contained page for runs and studies, and its tables and figures as files."""
