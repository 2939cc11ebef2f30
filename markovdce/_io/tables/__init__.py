"""Parsing of delimited text and workbooks."""
