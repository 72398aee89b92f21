"""Looking inside a tape. Nothing here needs Jupyter, and nothing runs until someone looks."""
