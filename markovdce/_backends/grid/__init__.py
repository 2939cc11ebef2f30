"""Effects on an SDE or a Map, as the limit over finer and finer grids."""
