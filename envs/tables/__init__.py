"""The user's tables of tasks and data: CSV, workbooks, JSON, Parquet and Hub datasets."""
