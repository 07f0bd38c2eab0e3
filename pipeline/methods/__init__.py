"""The published methods, as any user could write them. Only the files in conf/experiment/ name them."""
