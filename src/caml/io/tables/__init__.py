"""Streaming reader of tables. `table.Table` is the entry point, and yields `rows.Chunk`s."""
