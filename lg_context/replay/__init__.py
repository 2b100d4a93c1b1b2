"""Playing recorded conversations through the pipeline, to see what the prompts cost and keep.

`files` reads a transcript, with `logs` for coding agents' logs and `forms` for providers' messages.
`play` makes the prompts, `measures` judges them, `tariff` prices them, and `sweep` picks settings.
"""
