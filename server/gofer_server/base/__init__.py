"""The `base` preset at run time: a frozen encoder, learned heads, a spatial memory and a route search."""
